name: Database
on:
  pull_request:
    types: [opened, reopened, synchronize, closed]

# The runs of one pull request share its branch, so they take turns.
concurrency: database-${{ github.event.number }}

permissions:
  contents: read
  pull-requests: write

jobs:
  migrate:
    # A pull request from a fork or from Dependabot gets no secrets.
    if: github.event.pull_request.head.repo.full_name == github.repository && github.actor != 'dependabot[bot]'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: OWNER/tilde@main
        with:
          server: https://tilde.example.com:27080
          token: ${{ secrets.TILDE_TOKEN }}
          from: shop
      - if: github.event.action != 'closed'
        run: npm ci && npm run migrate && npm test

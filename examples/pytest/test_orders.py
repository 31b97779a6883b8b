import pytest


@pytest.mark.parametrize("customer", ["ada", "grace"])
def test_each_test_has_its_own_database(db, customer):
    db.example_orders.insert_one({"_id": 1, "customer": customer})
    assert list(db.example_orders.find()) == [{"_id": 1, "customer": customer}]


def test_the_diff_shows_what_the_code_wrote(db, tilde):
    db.example_orders.insert_one({"_id": 1})
    assert tilde.command("tilde", "diff", ref=db.name)["summary"]["added"] == 1

import { setToken, tokenIn } from '../api/session.ts';
import icon from '../icon.svg';
import { submitting } from '../ui/form.tsx';

export const SignIn = ({ refused }: { refused: boolean }) => (
  <main className="sign-in">
    <form onSubmit={submitting(({ token = '' }) => setToken(tokenIn(token)))}>
      <h1 className="brand">
        <img src={icon} alt="" /> Sign in to Tilde
      </h1>
      <label>
        Token
        <input name="token" type="password" autoComplete="off" autoFocus required />
      </label>
      {refused && (
        <p className="notice bad" role="alert">
          The server does not accept that token.
        </p>
      )}
      <button type="submit" className="primary">
        Sign in
      </button>
      <p className="dim">
        <code>tilde console</code> prints a link that signs in. Open it, or paste it here.
      </p>
    </form>
  </main>
);

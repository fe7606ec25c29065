// Unlike a cookie, local storage belongs to this port alone.
export const session = {
  get: () => localStorage.getItem("session"),
  set: (token) => localStorage.setItem("session", token),
  clear: () => localStorage.removeItem("session"),
};

export async function request(method, path, token = session.get()) {
  const response = await fetch(`/api/${path}`, {
    method, credentials: "omit", headers: { Authorization: `Bearer ${token}` }, signal: AbortSignal.timeout(60_000),
  }).catch(() => {
    throw new Error("Postern does not answer. It may have stopped.");
  });
  if (response.ok) return response;
  const text = (await response.text()).trim();
  throw Object.assign(new Error(`${text.charAt(0).toUpperCase()}${text.slice(1)}.`), { status: response.status });
}

export const api = async (...args) => (await request(...args)).json();

// The sign-in form. It trades a token for a cookie and a secret that only reads, and the address
// stays as it was asked for.
{
  const form = document.querySelector("form");

  const signIn = async (token) => {
    if (!/^[ -~]+$/.test(token)) return "A token has only ASCII characters.";
    const headers = { Authorization: `Bearer ${token}`, "X-Requested-With": "fetch" };
    try {
      const answer = await fetch("sign-in", { method: "POST", headers });
      if (!answer.ok) return `Not signed in: ${(await answer.json()).error}.`;
      if (!(await fetch("./", { method: "HEAD" })).ok) return "This browser refuses the cookie.";
      localStorage.setItem("reader", (await answer.json()).reader);
    } catch {
      return "The agent does not answer.";
    }
    sessionStorage.setItem("token", token);
    location.reload();
    return "";
  };

  form?.addEventListener("submit", async (event) => {
    event.preventDefault();
    const problem = form.querySelector(".problem");
    problem.textContent = await signIn(form.token.value.trim());
    problem.hidden = !problem.textContent;
  });

  // A cookie ends with the agent, and this tab may still hold a token that does not.
  const kept = sessionStorage.getItem("token");
  sessionStorage.removeItem("token");
  // Without the shared secret, some tab has signed out.
  if (form && kept && localStorage.getItem("reader")) signIn(kept);
}

// Switches between light and dark. It is no module, so that it runs before the first paint.

document.documentElement.style.colorScheme = localStorage.getItem("theme") ?? "";

document.addEventListener("click", (event) => {
  if (!(event.target instanceof Element && event.target.id === "theme")) return;
  const { style } = document.documentElement;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
  localStorage.setItem("theme", style.colorScheme);
});

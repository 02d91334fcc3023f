// Stands in for the container that a bundler would make, so that the rest can be plain modules.

(() => {
  const NEEDED = [
    "@jupyterlab/application",
    "@jupyterlab/apputils",
    "@jupyterlab/notebook",
    "@jupyterlab/ui-components",
    "@lumino/widgets",
  ];
  const here = document.currentScript.src;
  let scope;

  async function shared(name) {
    const versions = Object.values(scope[name]);
    const factory = await (versions.find((version) => version.loaded) ?? versions[0]).get();
    return factory();
  }

  (window._JUPYTERLAB ??= {}).tfnb = {
    init(given) {
      scope = given;
    },
    async get() {
      const href = new URL("style.css", here);
      document.head.append(Object.assign(document.createElement("link"), { rel: "stylesheet", href }));
      const { makePlugin } = await import(new URL("plugin.js", here));
      const [application, apputils, notebook, ui, widgets] = await Promise.all(NEEDED.map(shared));
      const plugin = makePlugin({ application, apputils, notebook, ui, widgets });
      return () => ({ __esModule: true, default: plugin });
    },
  };
})();

// Lets a job use either `require` or `import`. Before version 22, Node takes every .js file for
// CommonJS unless a package.json says otherwise, so this writes one when the code needs it.
//
//     node --experimental-vm-modules choose_module_type.cjs main.js
//
// It never fails: Node itself reports a syntax error when the program runs.
"use strict";

const fs = require("fs");
const vm = require("vm");

const MODULE_SYNTAX = /import statement outside|Unexpected token 'export'|'import\.meta' outside/;

function syntaxError(parse) {
  try {
    parse();
    return null;
  } catch (error) {
    return error;
  }
}

function isModule(source) {
  const wrapper = ["exports", "require", "module", "__filename", "__dirname"];
  const asScript = syntaxError(() => vm.compileFunction(source, wrapper));
  if (asScript === null) return false;
  // A top-level `await` causes many different messages, so try the other grammar as well.
  return MODULE_SYNTAX.test(asScript.message) || !syntaxError(() => new vm.SourceTextModule(source));
}

if (!fs.existsSync("package.json") && isModule(fs.readFileSync(process.argv[2], "utf8"))) {
  fs.writeFileSync("package.json", '{"type": "module"}\n');
}

// Prints, as JSON, what @huggingface/jinja makes of a template and each of a list of requests.
// Usage: render_jinja.cjs JOB_FILE, with the package on NODE_PATH

const { readFileSync } = require("node:fs");
const { Template } = require("@huggingface/jinja");

const { template, requests } = JSON.parse(readFileSync(process.argv[2], "utf8"));
const compiled = new Template(template);
console.log(JSON.stringify(requests.map((request) => compiled.render({ add_generation_prompt: true, ...request }))));

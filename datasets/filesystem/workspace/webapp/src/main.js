import { formatTide } from "./format.js";
console.log(formatTide(3.2));

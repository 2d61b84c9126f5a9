// For the console and its tests. Paths are from the repository's root.

import js from "@eslint/js";
import globals from "globals";

const MARKUP = ["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe"];

export default [
  js.configs.recommended,
  {
    rules: {
      eqeqeq: "error",
      "prefer-const": ["error", { destructuring: "all" }],
      "no-restricted-properties": [
        "error",
        ...MARKUP.map((property) => ({ property, message: "Use dom.js." })),
      ],
    },
  },
  { files: ["node/console/**/*.js"], languageOptions: { globals: globals.browser } },
  { files: ["tests/console/*.js"], languageOptions: { globals: globals.node } },
];

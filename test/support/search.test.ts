import { expect, test } from "vitest";
import { firstIndexWhere } from "../../src/support/search.js";

test.each([0, 5, 2 ** 31 + 1, 2 ** 40 + 3, 2 ** 52])("a search over any whole number finds %d", (sought) => {
  expect(firstIndexWhere(2 ** 52, (index) => index >= sought)).toBe(sought);
});

/** The version in package.json, repeated so that the server reads no file to know it, bundled or not. */
export const HOLDFAST_VERSION = "0.2.0";

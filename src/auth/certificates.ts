import type { PeerIdentities } from "../platform/tls.js";

type Attribute = readonly [type: string, value: string];

/** An attribute's type and value, and the separator after it (RFC 4514, with RFC 1779's quotes and spaces). */
const ATTRIBUTE = /\s*([A-Za-z\d.-]+)\s*= *(?:"((?:\\.|[^\\"])*)" *|((?:\\.|[^\\,+])*))(?:[,+]|$)/gsy;
const ESCAPES = /((?:\\[\da-f]{2})+)|\\(.)/gis;
/** The DER of a UTF-8, printable or ASCII string, which is how Go prints an attribute that it has no name for. */
const ENCODED_TEXT = /^#(?:0c|13|16)(?:[0-7][\da-f]|81[\da-f]{2})((?:[\da-f]{2})*)$/i;

/** Each of OpenSSL's names for a type, followed by what other tools call it. */
const SPELLINGS = [
  ["CN", "2.5.4.3", "COMMONNAME"],
  ["SN", "2.5.4.4", "SURNAME"],
  ["SERIALNUMBER", "2.5.4.5"],
  ["C", "2.5.4.6"],
  ["L", "2.5.4.7"],
  ["ST", "2.5.4.8", "S"],
  ["STREET", "2.5.4.9"],
  ["O", "2.5.4.10"],
  ["OU", "2.5.4.11"],
  ["TITLE", "2.5.4.12", "T"],
  ["POSTALCODE", "2.5.4.17"],
  ["GN", "2.5.4.42", "G", "GIVENNAME"],
  ["DNQUALIFIER", "2.5.4.46"],
  ["ORGANIZATIONIDENTIFIER", "2.5.4.97"],
  ["UID", "0.9.2342.19200300.100.1.1", "USERID"],
  ["DC", "0.9.2342.19200300.100.1.25"],
  ["EMAILADDRESS", "1.2.840.113549.1.9.1", "E", "EMAIL"],
] as const;
const TYPES = new Map<string, string>(
  SPELLINGS.flatMap(([type, ...others]) => others.map((other) => [other, type] as const)),
);

/** All that Go keeps of a subject, and so all that many a user's name for nats-server has. */
const BASIC_TYPES = ["SERIALNUMBER", "CN", "OU", "O", "POSTALCODE", "STREET", "L", "ST", "C"];
const SINGLE_TYPES = ["SERIALNUMBER", "CN"];

/** The names that `verify_and_map` looks for among the users, in nats-server's order. */
export function certificateNames(peer: PeerIdentities | undefined): string[] {
  if (peer === undefined) return [];
  const attributes = attributesOf(peer.subject) ?? [];
  const ofType = (wanted: string): Attribute[] =>
    attributes.filter(([type]) => type === wanted).slice(0, SINGLE_TYPES.includes(wanted) ? 1 : undefined);
  const basic = BASIC_TYPES.flatMap(ofType);
  const shortened = [[...basic, ...ofType("DC").toReversed()], basic].filter(
    ({ length }) => length < attributes.length,
  );
  const names = [...peer.emails, ...peer.dnsNames, ...peer.uris, peer.subject, ...shortened.map(format)];
  return [...new Set(names)].filter((name) => name !== "");
}

/**
 * Tools print a distinguished name with their own spacing, escapes and order. This gives one spelling of it in its own
 * order, and one for any order. It gives none for any other kind of name.
 */
export function canonicalSubjects(name: string): string[] {
  const parts = attributesOf(name)?.map((attribute) => format([attribute]));
  return parts === undefined ? [] : [parts.join(","), `+${parts.toSorted().join("+")}`];
}

function attributesOf(name: string): Attribute[] | undefined {
  const matches = [...name.matchAll(ATTRIBUTE)];
  if (name === "" || matches.reduce((length, [text]) => length + text.length, 0) < name.length)
    return undefined;
  return matches.map(([, written = "", quoted, bare = ""]) => {
    const type = written.toUpperCase().replace(/^OID\./, "");
    return [TYPES.get(type) ?? type, quoted === undefined ? valueOf(bare) : unescape(quoted)];
  });
}

function valueOf(text: string): string {
  // A space at the end belongs to the value only if it is escaped.
  const trimmed = text.replace(/(\\.)| +$/gs, "$1");
  const encoded = ENCODED_TEXT.exec(trimmed)?.[1];
  return encoded === undefined ? unescape(trimmed) : Buffer.from(encoded, "hex").toString();
}

function unescape(text: string): string {
  return text.replace(ESCAPES, (_, bytes?: string, character?: string) =>
    bytes === undefined ? (character ?? "") : Buffer.from(bytes.replaceAll("\\", ""), "hex").toString(),
  );
}

function format(attributes: readonly Attribute[]): string {
  return attributes.map(([type, value]) => `${type}=${value.replace(/[\\,+"]|^[ #]| $/g, "\\$&")}`).join(",");
}

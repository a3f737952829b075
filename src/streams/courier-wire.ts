// What couriers on two nodes say to one another.
import type { Parcel } from "./machine/outbox.js";
import type { Source } from "./machine/state.js";
import { Refusal } from "../support/refusal.js";
import { ByteReader, ByteWriter } from "../support/bytes.js";
import { decodeJson, encodeJson } from "../support/stored-json.js";

/** A stream as the catalog had it when it was found to capture a subject. */
export interface Address {
  readonly id: number;
  readonly name: string;
  readonly version: number;
}

/** A group's outboxes: of those numbered up to `last`, any that is not `living` is gone for good. */
export interface Roster {
  readonly last: number;
  readonly living: readonly number[];
}

export interface Run {
  readonly source: Source;
  readonly address: Address;
  readonly roster: Roster | undefined;
  readonly parcels: readonly Parcel[];
}

/** Whatever the outcome, every parcel at or below `through` is stored: with `isVolatile`, in one server's memory. */
export type Receipt = { readonly through: number; readonly isVolatile?: boolean } & (
  | { readonly outcome: "stored" | "no_stream" | "moved" | "unknown" }
  | { readonly outcome: "refused"; readonly refusal: Refusal }
);

export function encodeRun({ parcels, ...heading }: Run): Buffer {
  const writer = new ByteWriter().bytes(
    encodeJson({ ...heading, isPromised: parcels[0]?.isPromised || undefined }),
  );
  for (const { position, subject, headerBytes, bytes, start, end } of parcels)
    writer.count(position).text(subject).count(headerBytes).bytes(bytes, start, end);
  return writer.view();
}

export function decodeRun(request: Buffer): Run {
  const reader = new ByteReader(request);
  const { isPromised, ...heading } = decodeJson<Omit<Run, "parcels"> & Pick<Parcel, "isPromised">>(
    reader.bytes(),
  );
  const parcels: Parcel[] = [];
  while (!reader.done) {
    const label = { position: reader.count(), subject: reader.text(), headerBytes: reader.count() };
    const bytes = reader.bytes();
    parcels.push({ ...label, bytes, start: 0, end: bytes.length, isPromised });
  }
  return { ...heading, parcels };
}

export function decodeReceipt(answer: Buffer): Receipt {
  const receipt = decodeJson<Receipt>(answer);
  if (receipt.outcome !== "refused") return receipt;
  const { status, code, description } = receipt.refusal;
  return { ...receipt, refusal: new Refusal(status, code, description) };
}

// Converts the records of Lambda's event sources to one form.

import { Buffer } from "node:buffer";
import { MessageIdentity } from "../generated/idempotency.js";
import { toBytes } from "./bytes.js";

/** The part of an SQS record that `batchHandler` reads. */
export interface SqsRecord {
  /** The id that SQS assigned, from which the default key is built. */
  messageId: string;
  /** The message, which is the payload. */
  body: string;
  /** The queue's ARN. */
  eventSourceARN?: string;
  /** `MessageGroupId` orders the messages of a FIFO queue. */
  attributes?: { MessageGroupId?: string };
}

/** The part of a Kinesis record that `batchHandler` reads. */
export interface KinesisRecord {
  /** The shard and the sequence number, from which the default key is built. */
  eventID: string;
  /** The stream's ARN. */
  eventSourceARN: string;
  /** `data` is the payload in Base64, and `sequenceNumber` identifies a failure. */
  kinesis: { data: string; sequenceNumber: string };
}

export interface Message {
  /** The `itemIdentifier` under which a failure is reported. */
  readonly id: string;
  readonly key: string;
  readonly payload: Uint8Array;
  /** The FIFO message group or the shard. */
  readonly group: string | undefined;
}

function createMessage(id: string, identity: MessageIdentity, payload: Uint8Array): Message {
  const { key, group } = identity;
  identity.free();
  return { id, key, payload, group };
}

export function parseRecord(record: Partial<SqsRecord & KinesisRecord>, index: number): Message {
  const { messageId, body, attributes, kinesis, eventID, eventSourceARN } = record ?? {};
  if (messageId && typeof body === "string") {
    const identity = MessageIdentity.fromSqs(
      `${messageId}`,
      eventSourceARN,
      attributes?.MessageGroupId?.toString(),
    );
    return createMessage(messageId, identity, toBytes(body));
  }
  if (kinesis && eventID && eventSourceARN) {
    const payload = Buffer.from(kinesis.data, "base64");
    return createMessage(
      kinesis.sequenceNumber,
      MessageIdentity.fromKinesis(eventID, eventSourceARN),
      payload,
    );
  }
  throw new TypeError(`event.Records[${index}] is from neither SQS nor Kinesis`);
}

import type { Router } from "../../../routing/router.js";
import type { Publication } from "./sessions.js";
import { hasSubject, subjectToTopic, topicToKey } from "./topics.js";

/**
 * Gives a device's publish the topic that its account maps it to. Undefined if a lossy mapping drops it, which
 * only QoS 0 allows: any other is acknowledged, and so keeps its topic.
 */
export function mapPublication({ border }: Router, publication: Publication): Publication | undefined {
  if (!border?.mappings || !hasSubject(publication.topic)) return publication;
  const subject = topicToKey(publication.topic);
  const mapped = border.mappings.rename(subject);
  if (mapped === undefined) return publication.qos === 0 ? undefined : publication;
  const topic = mapped === subject ? undefined : subjectToTopic(mapped);
  return topic === undefined ? publication : { ...publication, topic };
}

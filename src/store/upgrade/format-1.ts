// Format 1 kept every group's checkpoint in the manifest, whose two files and frames are now the superblock's.
// Journals, segments and files of ids are as they were.
import { BASE_KEY, type Checkpoints } from "../checkpoints/checkpoints.js";
import { type Change, NODE, type Superblock } from "../superblock.js";

/** What a replica knew of itself. Every other record of a group was part of its checkpoint. */
const OWN_KEYS = new Set(["origin", "vote", "repair", "ceiling", "erased"]);

/**
 * Moves the checkpoints out of the superblock. One save both commits their new files and deletes their old records,
 * so a power cut leaves either all of the work done or none, and the next start then does it again. Opening the
 * superblock has already named format 2 in its headers, which keeps the earlier release out.
 */
export async function upgradeFromFormat1(superblock: Superblock, checkpoints: Checkpoints): Promise<void> {
  const moved: Change[] = [];
  const kept: Change[] = [];
  for (const owner of superblock.owners()) {
    const records = superblock.records(owner);
    if (owner === NODE || !records.has(BASE_KEY)) continue;
    kept.push({ owner });
    for (const [key, value] of records) (OWN_KEYS.has(key) ? kept : moved).push({ owner, key, value });
  }
  if (moved.length > 0) await checkpoints.save(moved, kept);
}

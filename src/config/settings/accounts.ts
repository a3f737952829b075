import { GLOBAL_ACCOUNT_NAME, isAccountName } from "../access.js";
import type { AccountOptions } from "../account-options.js";
import { ConfigError, type Entry } from "../language/tree.js";
import { setting, type Reading, type Setting } from "../reading.js";
import { readBlock, readText, readTexts } from "../values.js";
import { readClientLimits, readJetStreamLimits, readTraceOptions } from "./account-limits.js";
import { readMappings } from "./mappings.js";
import { readExports, readImports } from "./sharing.js";
import { ignored } from "./unimplemented.js";
import { UserList } from "./users.js";

/** An account, while its block is being read. */
export type AccountDraft = { -readonly [Name in keyof AccountOptions]: AccountOptions[Name] };

/** A key of one account's block. */
export interface AccountSetting {
  readonly keys: readonly string[];
  /** Throws `ConfigError` for a bad value. */
  read(entry: Entry, reading: Reading, account: AccountDraft): void;
}

/** What an account holds beside its users. Of two settings with the same key, the earlier is used. */
const ACCOUNT_SETTINGS: readonly AccountSetting[] = [
  part(["exports"], "exports", readExports),
  part(["imports"], "imports", readImports),
  part(["mappings", "maps"], "mappings", readMappings),
  part(["jetstream"], "jetstream", readJetStreamLimits),
  part(["limits"], "limits", readClientLimits),
  part(["msg_trace", "trace_dest"], "trace", readTraceOptions),
  ignored(["nkey"]),
];

export const ACCOUNTS_SETTINGS: readonly Setting[] = [
  { keys: ["accounts"], read: readAccounts },
  setting(["system_account", "system"], (entry) => ({ systemAccount: readText(entry) })),
  setting(["mappings", "maps"], (entry) => ({ mappings: readMappings(entry) })),
];

function part<Name extends keyof AccountDraft>(
  keys: readonly string[],
  name: Name,
  reader: (entry: Entry, reading: Reading) => AccountDraft[Name],
): AccountSetting {
  return { keys, read: (entry, reading, account) => void (account[name] = reader(entry, reading)) };
}

/** A block of accounts, or a list of their names. */
function readAccounts(block: Entry, reading: Reading): void {
  const accounts =
    block.value.kind === "list"
      ? readTexts(block).map((name) => newAccount(name, block))
      : [...readBlock(block).values()]
          .filter((entry) => !entry.usedAsVariable)
          .map((entry) => readAccount(entry, reading));
  reading.set(block, { accounts: [...(reading.options.accounts ?? []), ...accounts] });
}

function readAccount(block: Entry, reading: Reading): AccountOptions {
  const account = newAccount(block.key, block);
  if (block.replaced !== undefined) reading.refuse(block, `the account ${account.name} is defined twice`);
  const users = new UserList(account.name);
  const settings = ACCOUNT_SETTINGS.map((known): Setting => ({
    keys: known.keys,
    read: (entry) => known.read(entry, reading, account),
  }));
  reading.block(readBlock(block), [...users.settings, ...settings]);
  users.addTo(reading);
  return account;
}

function newAccount(name: string, { position }: Entry): AccountDraft {
  if (name === GLOBAL_ACCOUNT_NAME) throw ConfigError.at(position, `${name} is a reserved account`);
  if (isAccountName(name)) return { name };
  throw ConfigError.at(
    position,
    `an account's name must be up to 255 characters without spaces, dots, * or >, but is ${JSON.stringify(name)}`,
  );
}

#!lua flags=allow-oom
-- Gives an attempt a callback URL for a signal, unless it has one.
-- Args: fence, identity, name, secret, base (how the URL begins). Returns the journal entry, whose value is the URL.
local call = require("call")
local formats = require("formats")
local journal = require("journal")
local mailboxes = require("mailboxes")
local settings = require("settings")

local function size(map)
  local count = 0
  for _ in pairs(map) do
    count = count + 1
  end
  return count
end

return call.run(function(args)
  return journal.once(args, function(attempt)
    formats.require_2("keep signals")
    local secrets = (mailboxes.load(mailboxes.id_of(attempt)) or {}).secrets or {}
    if not secrets[args.name] and size(secrets) >= settings.max_signals then
      call.refuse("LimitExceeded", "an attempt may have callback URLs for %d names (max_signals)", settings.max_signals)
    end
    local mailbox = mailboxes.open(attempt)
    mailbox.secrets[args.name] = secrets[args.name] or args.secret
    return args.base .. mailbox.id .. "." .. mailbox.secrets[args.name]
  end)
end)

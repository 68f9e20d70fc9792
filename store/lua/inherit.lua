#!lua flags=allow-oom
-- A retry's first owner stores a page of the entries that it keeps. Their stamps ride on the fence.
-- Args: fence, entries (identity -> entry); with the last page is_last, and to take appends out of the transcript,
--   cut = {length, systems (how many system entries lie past it), kept (those past it that stay)}.
local attempts = require("attempts")
local call = require("call")
local journal = require("journal")
local keys = require("keys")
local leases = require("leases")
local transcripts = require("transcripts")

local function drop_last(key, count)
  if count > 0 then
    redis.call("LTRIM", key, 0, -count - 1)
  end
end

return call.run(function(args)
  local attempt = leases.fence(args.fence)
  if not attempt.inherits then
    return
  end
  for identity, entry in pairs(args.entries) do
    journal.put(attempt, identity, entry)
  end
  if args.cut then
    local name = transcripts.of(attempt)
    drop_last(keys.transcript .. name, transcripts.length(name) - args.cut.length)
    drop_last(keys.system .. name, args.cut.systems)
    transcripts.append(name, args.cut.kept)
  end
  if args.is_last then
    attempt.inherits = nil
    attempts.save(attempt)
  end
end)

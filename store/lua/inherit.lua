#!lua flags=allow-oom
-- A retry's first owner stores a page of the entries that it keeps. Their stamps ride on the fence.
-- Args: fence, entries (identity -> entry); with the last page is_last, unappended (the spans to take out of the
--   transcript) and uncompacted (what the first compaction to undo has journaled).
local attempts = require("attempts")
local call = require("call")
local journal = require("journal")
local leases = require("leases")
local transcripts = require("transcripts")

return call.run(function(args)
  local attempt = leases.fence(args.fence)
  if not attempt.inherits then
    return
  end
  for identity, entry in pairs(args.entries) do
    journal.put(attempt, identity, entry)
  end
  for _, span in ipairs(args.unappended or {}) do
    transcripts.hide(transcripts.of(attempt), span)
  end
  if args.uncompacted then
    transcripts.set_compaction(transcripts.of(attempt), args.uncompacted.replaced)
  end
  if args.is_last then
    attempt.inherits = nil
    attempts.save(attempt)
  end
end)

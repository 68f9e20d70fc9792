#!lua flags=allow-oom
-- Compacts an agent's transcript.
-- Args: fence, identity, entries (the compaction alone).
-- Returns the journal entry, whose value is {order, replaced}: what a retry needs to undo it.
local call = require("call")
local journal = require("journal")
local transcripts = require("transcripts")

return call.run(function(args)
  return journal.once(args, function(attempt)
    local name = transcripts.of(attempt)
    local replaced = transcripts.state(name).compaction
    transcripts.append(name, args.entries)
    return { order = call.sequence(), replaced = replaced }
  end)
end)

#!lua flags=allow-oom
-- Appends to an agent's transcript. With no entries, it only journals the length, which fixes a read.
-- Args: fence, identity, entries. Returns the journal entry, whose value is the transcript's length.
local call = require("call")
local journal = require("journal")
local transcripts = require("transcripts")

return call.run(function(args)
  return journal.once(args, function(attempt)
    transcripts.append(transcripts.of(attempt), args.entries)
    return transcripts.length(transcripts.of(attempt))
  end)
end)

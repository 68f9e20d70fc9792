#!lua flags=allow-oom
-- Appends to an agent's transcript.
-- Args: fence, identity, entries. Returns the journal entry, whose value is the spans that it added.
local call = require("call")
local journal = require("journal")
local transcripts = require("transcripts")

return call.run(function(args)
  return journal.once(args, function(attempt)
    return transcripts.append_for(attempt, args.entries)
  end)
end)

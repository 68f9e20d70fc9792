#!lua flags=allow-oom
-- Fixes what a read of a transcript shows, so that a replay sees the same.
-- Args: session_id; or from inside an attempt, fence and identity. Returns the journal entry, whose value is the spans.
local call = require("call")
local journal = require("journal")
local sessions = require("sessions")
local transcripts = require("transcripts")

return call.run(function(args)
  return journal.once(args, function(attempt)
    local session = not attempt and sessions.named(args.session_id)
    local name = attempt and transcripts.of(attempt) or session and session.sid
    return name and transcripts.spans(name, "transcript") or {}
  end)
end)

#!lua flags=allow-oom
-- Fixes what a read of a transcript shows, so that a replay sees the same.
-- Args: session_id; or from inside an attempt, fence and identity; compacted; and seen, from a turn that has yet to
--   commit a compaction. Returns the journal entry, whose value is the spans.
local attempts = require("attempts")
local call = require("call")
local journal = require("journal")
local sessions = require("sessions")
local transcripts = require("transcripts")

return call.run(function(args)
  return journal.once(args, function(attempt)
    local session = not attempt and sessions.named(args.session_id)
    local name = attempt and transcripts.of(attempt) or session and session.sid
    if not name then
      return {}
    elseif args.seen then
      return transcripts.surviving(name, args.seen)
    elseif attempt and attempt.seen then
      attempt.seen = nil
      attempts.save(attempt)
    end
    return args.compacted and transcripts.compacted(name) or transcripts.spans(name, "transcript")
  end)
end)

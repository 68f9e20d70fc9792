#!lua flags=allow-oom
-- What a compaction of an attempt's transcript would cover now.
-- Args: fence. Returns {seen, system}: the lengths of its logs, and the spans of the system entries, which survive.
local call = require("call")
local formats = require("formats")
local leases = require("leases")
local transcripts = require("transcripts")

return call.run(function(args)
  local attempt = leases.fence(args.fence)
  local name = transcripts.of(attempt)
  formats.require_2("read a compacted transcript")
  local state = attempt.seen or transcripts.state(name)
  return {
    seen = { transcript = state.transcript, system = state.system },
    system = transcripts.spans(name, "system", state.system),
  }
end)

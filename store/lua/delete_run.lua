#!lua flags=allow-oom
-- Removes a run that is not under way. The records of its occurrences keep their own retention.
-- Args: run_id; from inside an attempt, fence and identity. Returns the journal entry.
local call = require("call")
local journal = require("journal")
local runs = require("runs")

return call.run(function(args)
  return journal.once(args, function()
    local run = runs.load(args.run_id)
    if run and runs.live(run) then
      call.refuse("Conflict", "run %s is under way in attempt %s; cancel it first", run.run_id, run.attempt_id)
    elseif run then
      runs.remove(run)
    end
  end)
end)

#!lua flags=allow-oom
-- Cancels a run's live occurrence, or a run that never had one.
-- Args: run_id, reason; from inside an attempt, fence and identity. Returns the journal entry.
local call = require("call")
local endings = require("endings")
local journal = require("journal")
local runs = require("runs")
local timer_handlers = require("timer_handlers")

return call.run(function(args)
  local entry = journal.once(args, function()
    local run = runs.find(args.run_id)
    if runs.live(run) then
      endings.cancel(runs.live(run), args.reason)
    elseif not run.outcome then
      runs.close(run, "cancellation")
    end
  end)
  timer_handlers.run_due()
  return entry
end)

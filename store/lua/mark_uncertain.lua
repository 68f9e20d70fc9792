#!lua flags=allow-oom
-- Brackets an activation that must not run twice: before it starts, and with its result.
-- Args: fence, identity; node before, entry after.
local call = require("call")
local journal = require("journal")
local leases = require("leases")
local runs = require("runs")

return call.run(function(args)
  local attempt = leases.fence(args.fence)
  local run = runs.load(attempt.run_id)
  local uncertain = run.uncertain or {}
  uncertain[args.identity] = args.node
  run.uncertain = next(uncertain) and uncertain or nil
  runs.save(run)
  if args.entry then
    journal.put(attempt, args.identity, args.entry)
  end
end)

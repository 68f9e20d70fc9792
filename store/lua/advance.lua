#!lua flags=allow-oom
-- An owner's news of its run between checkpoints.
-- Args: fence, nodes, progress, recoveries, blocking; program (when it takes the run over); closing (the body of the
--   terminal checkpoint) and exports (when it is about to commit); left_behind (a node whose thread outlasted its
--   timeout, and which is uncertain unless its wave commits).
local call = require("call")
local content = require("content")
local leases = require("leases")
local objects = require("objects")
local runs = require("runs")
local waves = require("waves")

return call.run(function(args)
  local attempt = leases.fence(args.fence)
  local run = runs.load(attempt.run_id)
  if args.program then
    runs.set_program(run, args.program)
    run.resumed = nil
  end
  if args.left_behind then
    run.left_behind = run.left_behind or {}
    run.left_behind[args.left_behind] = true
  end
  content.put(attempt, "closing", args.closing)
  objects.hold(run.run_id, args.closing)
  content.put(attempt, "exports", args.exports)
  waves.show(run, attempt, args)
end)

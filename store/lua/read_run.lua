#!lua flags=no-writes
-- Args: run_id, full (with its node states, its error, and its graph attached). Returns the run.
local call = require("call")
local keys = require("keys")
local runs = require("runs")
local sessions = require("sessions")

return call.run(function(args)
  local run = runs.find(args.run_id)
  run.lifecycle, run.session_id = runs.lifecycle(run), sessions.load(run.sid).id
  if args.full then
    run.nodes = runs.nodes(run)
    run.error = run.outcome and run.attempt_id and redis.call("HGET", keys.content .. run.attempt_id, "error") or nil
    call.attach(run, redis.call("GET", keys.graph .. run.run_id))
  end
  return run
end)

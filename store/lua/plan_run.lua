#!lua
-- Makes a planned run, which has no occurrence until it is resumed.
-- Args: session_id, metadata, run_id, key, digest, plan, body, entries (to seed its journal); from inside an attempt,
--   fence and identity. With no plan it only looks the key up.
-- Returns the journal entry, whose value is the run's id, or nothing.
local call = require("call")
local journal = require("journal")
local keys = require("keys")
local objects = require("objects")
local runs = require("runs")
local sessions = require("sessions")
local settings = require("settings")

local function earlier(session, args)
  local run = session and args.key and runs.load(redis.call("HGET", keys.keyed .. session.sid, args.key))
  if run and run.request_digest ~= args.digest then
    call.refuse("Conflict", "this key already restored run %s, from other arguments; use a new key", run.run_id)
  end
  return run or runs.load(args.run_id)
end

local function create(args, parent)
  local run = runs.create(sessions.open(args.session_id, args.metadata), args.run_id, args.plan, args.body)
  sessions.save(sessions.load(run.sid))
  if args.key then
    run.key, run.request_digest = args.key, args.digest
    redis.call("HSET", keys.keyed .. run.sid, args.key, run.run_id)
  end
  run.turn_order = parent and parent.turn_order
  if run.turn_order then
    redis.call("ZADD", keys.by_turn .. run.sid, run.turn_order, run.run_id)
  end
  for identity, entry in pairs(args.entries) do
    redis.call("HSET", keys.journal .. run.run_id, identity, entry)
    objects.hold("journal:" .. run.run_id, entry)
  end
  redis.call("ZADD", keys.retention, call.now + settings.undelivered_retention, run.run_id)
  redis.call("ZADD", keys.planned .. run.sid, call.now, run.run_id)
  redis.call("ZADD", keys.planned .. "all", call.now, run.run_id)
  return run
end

return call.run(function(args)
  local session = sessions.named(args.session_id)
  if args.plan or earlier(session, args) then
    return journal.once(args, function(parent)
      return (earlier(session, args) or create(args, parent)).run_id
    end)
  end
end)

#!lua
-- Accepts attempts of one definition: all of them or none. Refused while Redis is out of memory.
-- Args: session_id, metadata (the session's), spec,
--   items ({id, input, key, digest, identity, awaited, place, retry_of, delay}), remaining (these
--   and the items of later calls), delay, timeout, inherit, staged, names_repo; from inside an attempt, fence and
--   detach; for a workflow, run_id, and either the plan of a new run or, to resume one, recover_uncertain.
--   A worktree adds is_isolated, and needs_format_2 (what an older worker could not do).
-- Returns each item's attempt id, which is an earlier one if it is a repeat.
local acceptance = require("acceptance")
local attempts = require("attempts")
local call = require("call")
local formats = require("formats")
local journal = require("journal")
local keys = require("keys")
local leases = require("leases")
local runs = require("runs")
local sessions = require("sessions")

local function earlier(item, session, parent)
  local entry = parent and journal.get(parent, item.identity)
  if entry then
    return cjson.decode(entry).child
  elseif redis.call("EXISTS", keys.attempt .. item.id) == 1 then
    return item.id
  end
  local keyed = session and item.key and attempts.load(redis.call("HGET", keys.keyed .. session.sid, item.key))
  if keyed and keyed.request_digest ~= item.digest then
    call.refuse("Conflict", "this key already started attempt %s of %s, with another subagent or input; "
      .. "use a new key for new work", keyed.attempt_id, keyed.subagent_name)
  end
  return keyed and keyed.attempt_id or nil
end

local function check_resume(args, session)
  local run = runs.find(args.run_id)
  if not session or run.sid ~= session.sid then
    call.refuse("NotFound", "run %s belongs to another session", args.run_id)
  end
  runs.check_resumable(run, args.recover_uncertain)
end

-- The failed child that the item takes the place of, if it can still be retried. Otherwise the item starts afresh.
local function retriable(item, session, spec)
  local old = attempts.load(item.retry_of)
  return old and old.kind == spec.kind and acceptance.is_retriable(old, session) and old or nil
end

return call.run(function(args)
  local spec, parent = args.spec, args.fence and leases.fence(args.fence)
  local session = parent and attempts.session(parent) or sessions.named(args.session_id)
  local known, repeats = {}, 0
  for i, item in ipairs(args.items) do
    known[i] = earlier(item, session, parent)
    repeats = repeats + (known[i] and 1 or 0)
  end

  local agent = session and spec.agent_id and attempts.of_agent(session, spec.agent_id)
  if repeats < #args.items then
    if args.run_id and not args.plan then
      check_resume(args, session)
    end
    if parent and attempts.cancel_mark(parent) then
      call.refuse("Stopping", "attempt %s is cancelled", parent.attempt_id)
    elseif agent and not agent.terminal_at then
      call.refuse("Conflict", "agent %s is still at work in attempt %s; wait for it, steer it or cancel it",
        cjson.encode(spec.agent_id), agent.attempt_id)
    end
    spec.ancestors = acceptance.ancestors_under(parent)
    acceptance.check_limits(session, spec.ancestors or {}, args.remaining - repeats)
    if args.needs_format_2 then
      formats.require_2(args.needs_format_2)
    end
  end

  session = parent and session or sessions.open(args.session_id, args.metadata)
  spec.parent_run_id = parent and parent.attempt_id
  spec.parent_attempt_id = spec.ancestors and not args.detach and parent.attempt_id or nil
  spec.turn_order = parent and parent.turn_order or args.run_id and (runs.load(args.run_id) or {}).turn_order
  local ids, delay = {}, args.delay
  for i, item in ipairs(args.items) do
    ids[i] = known[i] or item.id
    if not known[i] then
      local retried = retriable(item, session, spec)
      args.delay = delay or item.delay
      acceptance.create(args, item, session, parent, agent or retried, retried)
    end
    if parent then
      journal.put(parent, item.identity, cjson.encode({ child = ids[i], awaited = item.awaited, place = item.place }))
    end
  end
  return ids
end)

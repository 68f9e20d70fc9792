#!lua
-- Accepts attempts of one definition: all of them or none. Refused while Redis is out of memory.
-- Args: session_id, spec, items ({id, input, key, digest, identity, awaited, place}), remaining (these and the items of
--   later calls), delay, timeout, inherit, staged, names_repo; from inside an attempt, fence and detach; for a
--   workflow, run_id, and either the plan of a new run or, to resume one, recover_uncertain.
-- Returns each item's attempt id, which is an earlier one if it is a repeat.
local attempts = require("attempts")
local call = require("call")
local journal = require("journal")
local keys = require("keys")
local leases = require("leases")
local ready = require("ready")
local runs = require("runs")
local sessions = require("sessions")
local settings = require("settings")
local timers = require("timers")
local transcripts = require("transcripts")
local work_dirs = require("work_dirs")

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

-- Depth, descendants and budgets follow the ancestors even for a detached child, or it could evade them.
local function ancestors_under(parent)
  if parent and parent.kind ~= "turn" then
    local ancestors = { unpack(parent.ancestors or {}) }
    ancestors[#ancestors + 1] = parent.attempt_id
    return ancestors
  end
end

local function check_limits(session, ancestors, count)
  if (session and session.open or 0) + count > settings.max_open_attempts then
    call.refuse("LimitExceeded", "a session may have %d open attempts (max_open_attempts); wait for some to end",
      settings.max_open_attempts)
  elseif #ancestors >= settings.max_tree_depth then
    call.refuse("LimitExceeded", "a tree of agents may be %d deep (max_tree_depth); do this work in place",
      settings.max_tree_depth)
  end
  for _, id in ipairs(ancestors) do
    local ancestor = attempts.load(id)
    if ancestor and ancestor.kind == "subagent" and (ancestor.descendants or 0) + count > settings.max_descendants then
      call.refuse("LimitExceeded", "attempt %s may have %d descendants (max_descendants); do this work in place",
        id, settings.max_descendants)
    end
  end
end

local function adopt(parent, child)
  redis.call("ZADD", keys.open .. parent.attempt_id, child.sequence, child.attempt_id)
  if child.notify ~= "none" then
    redis.call("ZADD", keys.unread .. parent.attempt_id, child.sequence, child.attempt_id)
  end
  parent.has_children = true
end

local function begin_occurrence(args, attempt, session, state)
  attempt.run_id = args.run_id
  if args.plan then
    runs.create(session, args.run_id, args.plan, '{"state":' .. state .. "}", attempt)
  else
    runs.resume(runs.load(args.run_id), attempt)
  end
end

local function check_resume(args, session)
  local run = runs.find(args.run_id)
  if not session or run.sid ~= session.sid then
    call.refuse("NotFound", "run %s belongs to another session", args.run_id)
  end
  runs.check_resumable(run, args.recover_uncertain)
end

local function find_worktree(args, attempt, parent, previous)
  if previous and previous.workspace and not previous.workspace.is_parents then
    work_dirs.take_over(attempt, previous)
    attempts.save(previous)
  elseif attempt.parent_attempt_id and parent.workspace and parent.queue == attempt.queue and not args.names_repo then
    work_dirs.share(attempt, parent)
  end
end

local function create(args, item, session, parent, agent)
  local attempt = attempts.create(session, item.id, args.spec, item.input)
  if item.key then
    attempt.key, attempt.request_digest = item.key, item.digest
    redis.call("HSET", keys.keyed .. session.sid, item.key, item.id)
  end
  find_worktree(args, attempt, parent, agent)
  if args.run_id then
    begin_occurrence(args, attempt, session, item.input)
  end
  if attempt.agent_id then
    redis.call("HSET", keys.agents .. session.sid, attempt.agent_id, item.id)
  end
  if args.inherit and not agent then
    transcripts.inherit(transcripts.of(attempt), parent and transcripts.of(parent) or session.sid, args.inherit,
      args.staged)
  end
  if attempt.parent_attempt_id then
    adopt(parent, attempt)
  end
  for _, id in ipairs(attempt.ancestors or {}) do
    local ancestor = attempts.load(id)
    if ancestor then
      ancestor.descendants = (ancestor.descendants or 0) + 1
      attempts.save(ancestor)
    end
  end
  if args.timeout then
    attempt.deadline = call.now + (args.delay or 0) + args.timeout
    timers.set("deadline", item.id, attempt.deadline)
  end
  if args.delay then
    ready.defer(attempt, "delay", call.now + args.delay)
  else
    ready.add(attempt)
  end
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
    spec.ancestors = ancestors_under(parent)
    check_limits(session, spec.ancestors or {}, args.remaining - repeats)
  end

  session = session or sessions.create(args.session_id)
  spec.parent_run_id = parent and parent.attempt_id
  spec.parent_attempt_id = spec.ancestors and not args.detach and parent.attempt_id or nil
  local ids = {}
  for i, item in ipairs(args.items) do
    ids[i] = known[i] or item.id
    if not known[i] then
      create(args, item, session, parent, agent)
    end
    if parent then
      journal.put(parent, item.identity, cjson.encode({ child = ids[i], awaited = item.awaited, place = item.place }))
    end
  end
  return ids
end)

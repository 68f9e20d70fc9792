-- Ready work, in the order that it is dequeued: by priority, then sessions in turn, then by age.
-- A route queue has the work of one route (queue/name@version), and a session queue one session's share of it.
-- Suspects have a route queue of their own, <route>!, and so has work that is tied to a worktree: <route>!<work dir>.
-- A dequeue looks only at the head of each route queue, so a backlog costs it nothing.
-- A record stores its route queue as `lane`, and a session its work directories as `sites`.
local attempts = require("attempts")
local call = require("call")
local keys = require("keys")
local limiters = require("limiters")
local sessions = require("sessions")
local suspects = require("suspects")
local timers = require("timers")
local work_dirs = require("work_dirs")

-- A score is -priority * BAND + a sequence number, which a double holds exactly.
local BAND = 2 ^ 42
local LOOKS, QUEUES_A_BATCH = 32, 64

local ready = {}
local heads = {} -- by session queue, the first attempt as this batch last saw it
local queues_seen = 0

local function session_queue(route_queue, sid)
  return keys.session_queue .. route_queue .. "/" .. sid
end

local function first(key)
  local head = redis.call("ZRANGE", key, 0, 0, "WITHSCORES")
  return head[1], tonumber(head[2])
end

local function turn_of(score, sid)
  return math.floor(score / BAND) * BAND + sessions.load(sid).ticket
end

local function set_aside(route_queue, sid)
  redis.call("ZREM", keys.route_queue .. route_queue, sid)
  if redis.call("EXISTS", keys.route_queue .. route_queue) == 0 then
    redis.call("SREM", keys.route_queues, route_queue)
  end
end

-- Puts a session where it belongs in a route queue. Returns whether it has work.
local function place(route_queue, sid)
  local key = session_queue(route_queue, sid)
  local id, score = first(key)
  heads[key] = id and { id = id, score = score }
  if not id then
    set_aside(route_queue, sid)
  elseif redis.call("ZADD", keys.route_queue .. route_queue, turn_of(score, sid), sid) == 1 then
    redis.call("SADD", keys.route_queues, route_queue)
  end
  return id ~= nil
end

function ready.add(attempt)
  local name, work_dir, route = attempt.subagent_name, work_dirs.of(attempt), attempts.route(attempt)
  local route_queue = route .. (work_dir and "!" .. work_dir or "") .. (attempt.losses and "!" or "")
  -- Each iteration goes to the back, or a loop would keep younger work waiting for ever.
  local score = (attempt.iteration_began or attempt.sequence) - (attempt.priority or 0) * BAND
  local key = session_queue(route_queue, attempt.sid)
  if work_dir then
    local session = attempts.session(attempt)
    session.sites = session.sites or {}
    session.sites[work_dir] = true
    sessions.save(session)
  end
  attempt.lane, attempt.waiting_for, attempt.waiting_detail, attempt.dormant = route_queue, nil, nil, nil
  attempts.save(attempt)
  redis.call("ZADD", key, score, attempt.attempt_id)
  redis.call("ZADD", keys.queued .. route, call.now, attempt.attempt_id)
  if not heads[key] or score < heads[key].score then
    place(route_queue, attempt.sid)
  end
  local closed, opens_at = limiters.closed(name)
  if opens_at then
    timers.set("gate", name, opens_at)
  elseif not closed and not limiters.session_is_full(name, attempt.sid) then
    call.wake_workers(attempt.queue)
  end
end

-- Leaves the attempt without an owner or a place in line, until `ready.wake` or the time `at`.
function ready.defer(attempt, reason, at)
  attempt.waiting_for, attempt.dormant = reason, true
  attempts.save(attempt)
  if at then
    timers.set("wake", attempt.attempt_id, at)
  end
end

function ready.wake(attempt)
  if attempt and attempt.dormant then
    timers.clear("wake", attempt.attempt_id)
    ready.add(attempt)
  end
end

function ready.remove(attempt)
  if attempt.lane then
    redis.call("ZREM", session_queue(attempt.lane, attempt.sid), attempt.attempt_id)
    redis.call("ZREM", keys.queued .. attempts.route(attempt), attempt.attempt_id)
    place(attempt.lane, attempt.sid)
  elseif attempt.dormant then
    timers.clear("wake", attempt.attempt_id)
  end
  attempt.lane, attempt.dormant = nil, nil
end

-- A limit has room again: brings back the session's queues that were set aside, and wakes workers.
function ready.reopen(name, sid)
  for route, queue in pairs(limiters.load(name).routes) do
    local route_queues = { route, route .. "!" }
    for work_dir in pairs(sessions.load(sid).sites or {}) do
      table.insert(route_queues, route .. "!" .. work_dir)
      table.insert(route_queues, route .. "!" .. work_dir .. "!")
    end
    for _, route_queue in ipairs(route_queues) do
      if place(route_queue, sid) or redis.call("SISMEMBER", keys.route_queues, route_queue) == 1 then
        call.wake_workers(queue)
      end
    end
  end
end

-- A session that was served in another route queue has a stale place in this one, which is mended on sight.
local function head(route_queue, name, queue)
  for look = 1, LOOKS do
    local sid, turn = first(keys.route_queue .. route_queue)
    if not sid then
      return nil
    elseif limiters.session_is_full(name, sid) then
      set_aside(route_queue, sid)
    elseif look < LOOKS and turn_of(turn, sid) ~= turn then
      place(route_queue, sid)
    else
      local found = heads[session_queue(route_queue, sid)] or {}
      if not found.id then
        found.id, found.score = first(session_queue(route_queue, sid))
      end
      found.turn = turn
      return found
    end
  end
  call.wake_workers(queue)
end

local function open_head(route_queue, name, queue, process)
  local closed, opens_at = limiters.closed(name)
  if opens_at then
    timers.set("gate", name, opens_at)
  end
  local found = not closed and head(route_queue, name, queue)
  if found and (route_queue:sub(-1) ~= "!" or suspects.fits(attempts.load(found.id), process)) then
    return found
  end
end

-- The id of the best attempt that `process` may start. `routes` maps the routes that it serves to their names.
function ready.best(queue, routes, process)
  local best, route_queues = nil, redis.call("SMEMBERS", keys.route_queues)
  queues_seen = queues_seen + #route_queues
  for _, route_queue in ipairs(route_queues) do
    local name, work_dir = routes[route_queue:match("[^!]+")], route_queue:match("!([^!]+)")
    local is_served = name and (not work_dir or work_dirs.admits(work_dir, process))
    local found = is_served and open_head(route_queue, name, queue, process)
    if found and (not best or found.turn < best.turn or found.turn == best.turn and found.score < best.score) then
      best = found
    end
  end
  return best and best.id
end

-- Each search reads every route queue, so where there are many, a batch can afford few searches.
function ready.has_searched_enough()
  return queues_seen >= QUEUES_A_BATCH
end

-- Takes the attempt out of line, and sends its session to the back.
function ready.take(attempt)
  local session = attempts.session(attempt)
  session.ticket = call.sequence()
  sessions.save(session)
  ready.remove(attempt)
end

return ready

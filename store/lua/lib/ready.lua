-- Ready work, in the order that it is claimed: by priority, then sessions in turn, then by age.
-- A lane is the work of one route (queue/name@version); suspects have their own, marked "!". A flow is one
-- session's work in a lane. Work that is tied to a worktree has a lane for its site: <route>!<site>.
-- A claim looks only at the head of each lane, so a backlog costs it nothing.
local attempts = require("attempts")
local call = require("call")
local gates = require("gates")
local keys = require("keys")
local sessions = require("sessions")
local sites = require("sites")
local suspects = require("suspects")
local timers = require("timers")

-- A score is -priority * BAND + a sequence number, which a double holds exactly.
local BAND = 2 ^ 42
local LOOKS, LANES_A_RUN = 32, 64

local ready = {}
local heads = {} -- by flow, the first attempt as this run last saw it
local lanes_seen = 0

local function flow(lane, sid)
  return keys.flow .. lane .. "/" .. sid
end

local function first(key)
  local head = redis.call("ZRANGE", key, 0, 0, "WITHSCORES")
  return head[1], tonumber(head[2])
end

local function turn_of(score, sid)
  return math.floor(score / BAND) * BAND + sessions.load(sid).ticket
end

local function set_aside(lane, sid)
  redis.call("ZREM", keys.lane .. lane, sid)
  if redis.call("EXISTS", keys.lane .. lane) == 0 then
    redis.call("SREM", keys.lanes, lane)
  end
end

-- Puts a flow where it belongs in its lane. Returns whether it has work.
local function place(lane, sid)
  local key = flow(lane, sid)
  local id, score = first(key)
  heads[key] = id and { id = id, score = score }
  if not id then
    set_aside(lane, sid)
  elseif redis.call("ZADD", keys.lane .. lane, turn_of(score, sid), sid) == 1 then
    redis.call("SADD", keys.lanes, lane)
  end
  return id ~= nil
end

function ready.add(attempt)
  local name, site, route = attempt.subagent_name, sites.of(attempt), attempts.route(attempt)
  local lane = route .. (site and "!" .. site or "") .. (attempt.losses and "!" or "")
  local key, score = flow(lane, attempt.sid), attempt.sequence - (attempt.priority or 0) * BAND
  if site then
    local session = attempts.session(attempt)
    session.sites = session.sites or {}
    session.sites[site] = true
    sessions.save(session)
  end
  attempt.lane, attempt.waiting_for, attempt.waiting_detail, attempt.dormant = lane, nil, nil, nil
  attempts.save(attempt)
  redis.call("ZADD", key, score, attempt.attempt_id)
  redis.call("ZADD", keys.queued .. route, call.now, attempt.attempt_id)
  if not heads[key] or score < heads[key].score then
    place(lane, attempt.sid)
  end
  local closed, opens_at = gates.closed(name)
  if opens_at then
    timers.set("gate", name, opens_at)
  elseif not closed and not gates.session_is_full(name, attempt.sid) then
    call.ring(attempt.queue)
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
    redis.call("ZREM", flow(attempt.lane, attempt.sid), attempt.attempt_id)
    redis.call("ZREM", keys.queued .. attempts.route(attempt), attempt.attempt_id)
    place(attempt.lane, attempt.sid)
  elseif attempt.dormant then
    timers.clear("wake", attempt.attempt_id)
  end
  attempt.lane, attempt.dormant = nil, nil
end

-- A limit has room again: brings back the session's flows that were set aside, and rings if there is work.
function ready.reopen(name, sid)
  for route, queue in pairs(gates.load(name).routes) do
    local lanes = { route, route .. "!" }
    for site in pairs(sessions.load(sid).sites or {}) do
      table.insert(lanes, route .. "!" .. site)
      table.insert(lanes, route .. "!" .. site .. "!")
    end
    for _, lane in ipairs(lanes) do
      if place(lane, sid) or redis.call("SISMEMBER", keys.lanes, lane) == 1 then
        call.ring(queue)
      end
    end
  end
end

-- A session that was served in another lane has a stale place in this one, which is mended on sight.
local function head(lane, name, queue)
  for look = 1, LOOKS do
    local sid, turn = first(keys.lane .. lane)
    if not sid then
      return nil
    elseif gates.session_is_full(name, sid) then
      set_aside(lane, sid)
    elseif look < LOOKS and turn_of(turn, sid) ~= turn then
      place(lane, sid)
    else
      local found = heads[flow(lane, sid)] or {}
      if not found.id then
        found.id, found.score = first(flow(lane, sid))
      end
      found.turn = turn
      return found
    end
  end
  call.ring(queue)
end

local function open_head(lane, name, queue, host)
  local closed, opens_at = gates.closed(name)
  if opens_at then
    timers.set("gate", name, opens_at)
  end
  local found = not closed and head(lane, name, queue)
  if found and (lane:sub(-1) ~= "!" or suspects.fits(attempts.load(found.id), host)) then
    return found
  end
end

-- The id of the best attempt that `host` may start. `routes` maps the routes that it serves to their names.
function ready.best(queue, routes, host)
  local best, lanes = nil, redis.call("SMEMBERS", keys.lanes)
  lanes_seen = lanes_seen + #lanes
  for _, lane in ipairs(lanes) do
    local name, site = routes[lane:match("[^!]+")], lane:match("!([^!]+)")
    local found = name and (not site or sites.admits(site, host)) and open_head(lane, name, queue, host)
    if found and (not best or found.turn < best.turn or found.turn == best.turn and found.score < best.score) then
      best = found
    end
  end
  return best and best.id
end

-- Each search reads every lane, so where there are many, a run can afford few searches.
function ready.has_searched_enough()
  return lanes_seen >= LANES_A_RUN
end

-- Takes the attempt out of line, and sends its session to the back.
function ready.take(attempt)
  local session = attempts.session(attempt)
  session.ticket = call.sequence()
  sessions.save(session)
  ready.remove(attempt)
end

return ready

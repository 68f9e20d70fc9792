-- Which attempts fit a listing's filters, newest first and a bounded share at a time.
-- It reads only indexes that every format keeps, so it finds what a format 1 client has stored or ended.
-- The filters are session_id, name, status (also "open" or "undelivered"), kind, error_type, and:
--   text, which is looked for in the ids, the name and the metadata;
--   fragments, which are texts that the stored record must hold;
--   start and end, each {at} or {ago}, for the time of acceptance. `ago` counts back from `anchor`, or else from now.
-- The caller has the last word on metadata, and on the error type of a record that has none stored.
local attempts = require("attempts")
local call = require("call")
local keys = require("keys")
local sessions = require("sessions")

-- Work is counted in units of about a microsecond.
local BUDGET, GLANCE, DECODING = 3000, 4, 20
local FIRST_CHUNK, LARGEST_CHUNK, MAX_OWNERS = 128, 1024, 2000
local ENDED = { completed = true, failed = true, cancelled = true }

local selection = {}

local function size_of(group)
  local size = 0
  for _, index in ipairs(group) do
    size = size + redis.call("ZCARD", index)
  end
  return size
end

-- Groups of indexes. Every match is in some index of each group.
local function groups_of(args, session)
  local status, by, groups = args.status, keys.by_status, {}
  local is_live = status and not ENDED[status] and status ~= "undelivered"
  if session then
    groups[1] = { (status == "undelivered" and keys.inbox or is_live and keys.open or keys.members) .. session.sid }
  end
  groups[#groups + 1] = args.name and { keys.by_name .. args.name }
  groups[#groups + 1] = args.kind == "workflow" and { keys.occurrences } or nil
  if is_live or ENDED[status] then
    groups[#groups + 1] = { by .. (is_live and "open" or status) }
  elseif args.error_type then
    groups[#groups + 1] = { by .. "failed", by .. "cancelled" }
  elseif not groups[1] then
    groups[1] = { by .. "open", by .. "completed", by .. "failed", by .. "cancelled" }
  end
  return groups
end

local function score_at(index, rank)
  return tonumber(redis.call("ZRANGE", index, rank, rank, "WITHSCORES")[2])
end

local function accepted_at(index, rank)
  return attempts.load(redis.call("ZRANGE", index, rank, rank)[1]).accepted_at
end

-- How many of an index's first `count` were accepted before `time`. Sequence and time rise together.
local function accepted_before(index, count, time)
  if count == 0 or accepted_at(index, count - 1) < time then
    return count
  end
  local low, high = 0, accepted_at(index, 0) < time and count - 1 or 0
  while low < high do
    local middle = math.floor((low + high) / 2)
    if accepted_at(index, middle) < time then
      low = middle + 1
    else
      high = middle
    end
  end
  return low
end

-- Sets the scores between which the source has candidates, and how many those are.
local function set_range(plan, before)
  plan.top, plan.bottom, plan.size = 0, math.huge, 0
  for _, index in ipairs(plan.source) do
    local last = redis.call("ZCOUNT", index, "-inf", before and "(" .. before or "+inf")
    last = plan.to and not plan.is_inbox and accepted_before(index, last, plan.to) or last
    local first = plan.from and not plan.is_inbox and accepted_before(index, last, plan.from) or 0
    if first < last then
      plan.top = math.max(plan.top, score_at(index, last - 1))
      plan.bottom = math.min(plan.bottom, score_at(index, first))
      plan.size = plan.size + last - first
    end
  end
end

local function time_of(bound, args)
  return bound and (bound.at or (args.anchor or call.now) - bound.ago)
end

-- Searching a packed record for these costs a fifth of unpacking it.
local function fragments_of(args)
  local fragments, status = { unpack(args.fragments or {}) }, args.status
  if status and status ~= "open" and not ENDED[status] then
    local field = status == "undelivered" and "delivery_status" or "execution_status"
    fragments[#fragments + 1] = cmsgpack.pack(field, status)
  end
  return fragments
end

-- The smallest group is the `source` of candidates, and they must be in each index of `others` too.
-- `is_exact` says that every such candidate is a match. There is no plan for a session that does not exist.
function selection.plan(args)
  local session = args.session_id and sessions.named(args.session_id)
  if args.session_id and not session then
    return nil
  end
  local groups = groups_of(args, session)
  local plan = {
    args = args, source = groups[1], others = {}, spent = 0, fragments = fragments_of(args),
    from = time_of(args.start, args), to = time_of(args["end"], args),
    -- An inbox is in the order of its endings, so its scores fit no other index.
    is_inbox = session and args.status == "undelivered",
  }
  for _, group in ipairs(groups) do
    if not plan.is_inbox and size_of(group) < size_of(plan.source) then
      plan.source = group
    end
  end
  for _, group in ipairs(groups) do
    plan.others[#plan.others + 1] = group ~= plan.source and #group == 1 and group[1] or nil
  end
  plan.is_exact = not (plan.fragments[1] or args.text or args.error_type or args.kind and args.kind ~= "workflow")
  set_range(plan, args.before)
  return plan
end

local function newest_first(ids, scores)
  table.sort(ids, function(a, b) return scores[a] > scores[b] end)
  return ids
end

local function members_of(index, ids)
  local members, scores = {}, ids[1] and redis.call("ZMSCORE", index, unpack(ids)) or {}
  for i = 1, #scores do
    if scores[i] then
      members[#members + 1] = ids[i]
    end
  end
  return members
end

-- All the candidates that have an owner, which are few beside a long backlog.
local function owned(plan)
  local ids, scores, all = {}, {}, redis.call("HVALS", keys.owners)
  for i, score in ipairs(all[1] and redis.call("ZMSCORE", plan.source[1], unpack(all)) or {}) do
    score = tonumber(score)
    if score and score >= plan.bottom and score <= plan.top then
      ids[#ids + 1], scores[all[i]] = all[i], score
    end
  end
  return newest_first(ids, scores), plan.bottom
end

-- The next candidates, at most `size` of each index of the source, and the score down to which they are complete.
local function next_chunk(plan, size)
  local status, floor = plan.args.status, plan.bottom
  if (status == "running" or status == "starting") and redis.call("HLEN", keys.owners) <= MAX_OWNERS then
    return owned(plan)
  end
  for _, index in ipairs(plan.source) do
    local rank = redis.call("ZCOUNT", index, "-inf", plan.top) - size
    floor = rank > 0 and math.max(floor, score_at(index, rank)) or floor
  end
  if #plan.source == 1 then
    return redis.call("ZRANGE", plan.source[1], plan.top, floor, "BYSCORE", "REV"), floor
  end
  local ids, scores = {}, {}
  for _, index in ipairs(plan.source) do
    local rows = redis.call("ZRANGE", index, plan.top, floor, "BYSCORE", "REV", "WITHSCORES")
    for i = 1, #rows, 2 do
      ids[#ids + 1], scores[rows[i]] = rows[i], tonumber(rows[i + 1])
    end
  end
  plan.spent = plan.spent + 2 * #ids
  return newest_first(ids, scores), floor
end

local function score_of(plan, id)
  for _, index in ipairs(plan.source) do
    local score = redis.call("ZSCORE", index, id)
    if score then
      return tonumber(score)
    end
  end
end

function selection.spend(plan, units)
  plan.spent = plan.spent + units
end

-- Calls `visit` with the id of each candidate, until it returns true or the budget is spent.
-- Returns the `before` to go on with, if any candidates may be left.
function selection.scan(plan, visit)
  local size, is_full = FIRST_CHUNK, false
  while plan.top >= plan.bottom do
    if is_full or plan.spent >= BUDGET then
      return plan.top + 1
    end
    local ids, floor = next_chunk(plan, math.ceil(size / #plan.source))
    for _, index in ipairs(plan.others) do
      plan.spent = plan.spent + #ids
      ids = members_of(index, ids)
    end
    for i, id in ipairs(ids) do
      if i > 1 and (is_full or plan.spent >= BUDGET) then
        return score_of(plan, ids[i - 1])
      end
      is_full = visit(id)
    end
    plan.top, size = floor - 1, math.min(2 * size, LARGEST_CHUNK)
  end
end

local function mentions(attempt, text)
  local fields = {
    attempt.attempt_id, attempt.subagent_name, attempts.session(attempt).id, attempt.agent_id or "",
    attempt.parent_run_id or "", attempt.failure_category or "", attempt.traits or "",
  }
  return table.concat(fields, "\0"):lower():find(text:lower(), 1, true)
end

local function has_status(attempt, status)
  return status == "open" or status == attempt.execution_status
    or attempt.terminal_at and status == attempt.delivery_status
end

local function may_have_error_type(attempt, error_type)
  return attempt.terminal_at and attempt.execution_status ~= "completed"
    and (attempt.error_type or error_type) == error_type
end

local function fits(plan, attempt)
  local args, at = plan.args, attempt.accepted_at
  return (not args.kind or attempt.kind == args.kind)
    and (not args.status or has_status(attempt, args.status))
    and (not args.error_type or may_have_error_type(attempt, args.error_type))
    and (not plan.from or at >= plan.from) and (not plan.to or at < plan.to)
    and (not args.text or mentions(attempt, args.text))
end

-- A candidate's record, if it fits.
function selection.match(plan, id)
  local packed = redis.call("GET", keys.attempt .. id) or ""
  plan.spent = plan.spent + GLANCE + #packed / 512
  for _, fragment in ipairs(plan.fragments) do
    if not packed:find(fragment, 1, true) then
      return nil
    end
  end
  plan.spent, plan.decoded = plan.spent + DECODING + #packed / 64, (plan.decoded or 0) + 1
  local attempt = attempts.visible(id)
  return attempt and fits(plan, attempt) and attempt or nil
end

return selection

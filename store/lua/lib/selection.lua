-- Which attempts fit a listing's filters, newest first and a bounded share at a time.
-- After format 1 has written, it reads only indexes that every format keeps, until lib/reindexing.lua has caught up.
-- The filters are session_id, name, status (also "open" or "undelivered"), kind (also "job", for any but a turn),
-- error_type, and:
--   text, a needle of records/folding.py, which is looked for in the ids, the name and the metadata;
--   fragments, which are texts that the stored record must hold;
--   start and end, each {at} or {ago}, for the time of acceptance. `ago` counts back from `anchor`, or else from now.
--   ended_start and ended_end, likewise for the time of its ending.
-- The caller has the last word on metadata, and on the error type of a record that has none stored.
local attempts = require("attempts")
local call = require("call")
local ended = require("ended")
local indexes = require("indexes")
local keys = require("keys")
local reindexing = require("reindexing")
local sessions = require("sessions")
local statuses = require("statuses")

-- Work is counted in units of about a microsecond.
local BUDGET, GLANCE, DECODING, COUNTING = 3000, 4, 20, 10
local FIRST_CHUNK, LARGEST_CHUNK, FEW = 128, 1024, 500
local ENDED = { completed = true, failed = true, cancelled = true }
local JOB_OR_TURN = { job = true, turn = true }

local selection = {}

local function by_status(...)
  local group = {}
  for i, status in ipairs({ ... }) do
    group[i] = indexes.whole(keys.by_status .. status)
  end
  return group
end

-- Groups of indexes. Every match is in some index of each group.
local function groups_of(args, session, has_bands)
  local status, groups = args.status, {}
  local is_live = status and not ENDED[status] and status ~= "undelivered"
  if session then
    local kind = status == "undelivered" and keys.inbox or is_live and keys.open or keys.members
    groups[1] = { indexes.whole(kind .. session.sid) }
  end
  groups[#groups + 1] = args.name and { indexes.whole(keys.by_name .. args.name) }
  groups[#groups + 1] = args.kind == "workflow" and { indexes.whole(keys.occurrences) } or nil
  if has_bands and status ~= "accepted" then
    groups[#groups + 1] = { statuses.band(status) }
  elseif is_live or ENDED[status] then
    groups[#groups + 1] = by_status(is_live and "open" or status)
  elseif args.error_type then
    groups[#groups + 1] = args.error_type == "Cancelled" and by_status("failed", "cancelled") or by_status("failed")
  elseif args.ended_start or args.ended_end then
    groups[#groups + 1] = by_status("completed", "failed", "cancelled")
  elseif not groups[1] then
    groups[1] = by_status("open", "completed", "failed", "cancelled")
  end
  return groups
end

-- The indexes that have the attempts with that error type, and whether it is one that has no others.
local function by_error(error_type)
  local names, group = { keys.by_error .. error_type, keys.by_error }, {}
  names[3] = error_type == "Cancelled" and keys.by_status .. "cancelled" or nil
  for _, name in ipairs(names) do
    group[#group + 1] = redis.call("EXISTS", name) == 1 and indexes.whole(name) or nil
  end
  group[1] = group[1] or indexes.whole(names[1])
  return group, #group == 1 and group[1].key ~= keys.by_error
end

local function count_of(group, bottom, top)
  local count = 0
  for _, index in ipairs(group) do
    count = count + indexes.count(index, bottom, top)
  end
  return count
end

local function accepted_at(index, rank)
  return attempts.load(indexes.id_at(index, rank)).accepted_at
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

-- The first and last sequence of the group's attempts that were accepted within the plan's times.
local function span_of(plan, group)
  local bottom, top = math.huge, 0
  for _, index in ipairs(group) do
    local last = indexes.count(index, 0, math.huge)
    last = plan.to and accepted_before(index, last, plan.to) or last
    local first = plan.from and accepted_before(index, last, plan.from) or 0
    if first < last then
      bottom, top = math.min(bottom, indexes.at(index, first)), math.max(top, indexes.at(index, last - 1))
    end
  end
  return bottom, top
end

-- Where in lib/ended.lua the matches are, if all have ended and that index tells more than those of the statuses.
local function ended_ranges(plan)
  local args = plan.args
  local kind = JOB_OR_TURN[args.kind] and args.kind or nil
  if plan.ended_from or plan.ended_to or kind and (ENDED[args.status] or args.error_type) then
    local endings = ENDED[args.status] and { args.status } or { "completed", "failed", "cancelled" }
    return ended.ranges(endings, kind, plan.ended_from, plan.ended_to)
  end
end

-- If few ended at the right time, the search need go no further back than the oldest of them.
local function narrow_to_ended(plan, group)
  if ended.count(plan.ended) > FEW then
    return
  end
  local ids, bottom, top = ended.members(plan.ended), math.huge, 0
  for _, index in ipairs(ids[1] and group or {}) do
    for _, score in ipairs(redis.call("ZMSCORE", index.key, unpack(ids))) do
      if score then
        bottom, top = math.min(bottom, tonumber(score)), math.max(top, tonumber(score))
      end
    end
  end
  plan.bottom, plan.top = math.max(plan.bottom, bottom), math.min(plan.top, top)
end

-- Sets the sequences between which there are candidates, and takes the group that has the fewest there as the source.
local function set_source(plan, groups)
  local timed = groups[1]
  if timed[1].key == keys.statuses then -- which may name records that format 1 has removed
    timed = plan.args.status == "undelivered" and by_status("completed", "failed", "cancelled") or by_status("open")
  end
  plan.bottom, plan.top = span_of(plan.is_inbox and {} or plan, timed)
  plan.top, plan.size = math.min(plan.top, (plan.args.before or math.huge) - 1), math.huge
  if plan.ended and not plan.is_inbox then
    narrow_to_ended(plan, by_status("completed", "failed", "cancelled"))
  end
  for i, group in ipairs(groups) do
    local size = count_of(group, plan.bottom, plan.top)
    if size < plan.size and (i == 1 or not plan.is_inbox) then
      plan.source, plan.size = group, size
    end
  end
end

local function time_of(bound, args)
  return bound and (bound.at or (args.anchor or call.now) - bound.ago)
end

-- Searching a packed record for these costs a fifth of unpacking it.
local function fragments_of(args, checks_status)
  local fragments = { unpack(args.fragments or {}) }
  if checks_status then
    local field = args.status == "undelivered" and "delivery_status" or "execution_status"
    fragments[#fragments + 1] = cmsgpack.pack(field, args.status)
  end
  return fragments
end

-- Candidates come from the group `source`, and must be in each index of `others` and in none of `excluded`.
-- They must also be in the ranges `ended`, if it has those.
-- `is_exact` says that every such candidate is a match. There is no plan for a session that does not exist.
function selection.plan(args)
  local session, status = args.session_id and sessions.named(args.session_id), args.status
  if args.session_id and not session then
    return nil
  end
  -- An inbox is in the order of its endings, so its scores fit no other index.
  local is_inbox = session and status == "undelivered"
  local is_passing = status and status ~= "open" and not ENDED[status]
  local is_indexed = reindexing.is_complete()
  local has_bands = is_passing and not is_inbox and is_indexed
  -- A format 1 client may have consumed or removed a result, and left the index as it was.
  local checks_status = is_passing and (not has_bands or status == "undelivered" and call.format_1_sequences > 0)
  local groups = groups_of(args, session, has_bands)
  local plan = {
    args = args, others = {}, excluded = {}, spent = 0, fragments = fragments_of(args, checks_status),
    from = time_of(args.start, args), to = time_of(args["end"], args), is_inbox = is_inbox,
    ended_from = time_of(args.ended_start, args), ended_to = time_of(args.ended_end, args),
  }
  local knows_error = not args.error_type
  if args.error_type and is_indexed then
    groups[#groups + 1], knows_error = by_error(args.error_type)
  end
  plan.ended = is_indexed and ended_ranges(plan) or nil
  set_source(plan, groups)
  for _, group in ipairs(groups) do
    plan.others[#plan.others + 1] = group ~= plan.source and #group == 1 and group[1] or nil
  end
  if has_bands and status == "accepted" then
    plan.excluded = { statuses.band("waiting"), statuses.band("running"), statuses.band("starting") }
  end
  local knows_kind = not args.kind or args.kind == "workflow" or plan.ended and JOB_OR_TURN[args.kind]
  local knows_ending = plan.ended or not (plan.ended_from or plan.ended_to)
  plan.is_exact = knows_error and knows_kind and knows_ending and not (plan.fragments[1] or args.text)
  return plan
end

-- How many match, if the sizes of the indexes tell.
function selection.known_count(plan)
  local args = plan.args
  if not plan.is_exact then
    return nil
  elseif not plan.ended then
    return not plan.others[1] and plan.size - count_of(plan.excluded, plan.bottom, plan.top) or nil
  end
  local has_more = args.session_id or args.name or args.error_type or args.kind == "workflow" or plan.from or plan.to
    or args.status and not ENDED[args.status] or args.before
  -- Format 1 may have removed records, and left them in that index.
  return not has_more and call.format_1_sequences == 0 and ended.count(plan.ended) or nil
end

-- The next candidates, at most `size` of each index of the source, and the sequence down to which they are complete.
local function next_chunk(plan, size)
  local floor = plan.bottom
  for _, index in ipairs(plan.source) do
    local rank = indexes.count(index, 0, plan.top) - size
    floor = rank > 0 and math.max(floor, indexes.at(index, rank)) or floor
  end
  plan.spent = plan.spent + COUNTING * (#plan.source + #plan.others + #plan.excluded)
  for _, index in ipairs(plan.is_inbox and {} or plan.others) do
    if indexes.count(index, floor, plan.top) == 0 then
      return {}, floor
    end
  end
  if plan.excluded[1] and count_of(plan.excluded, floor, plan.top) == count_of(by_status("open"), floor, plan.top) then
    return {}, floor
  end
  local ids = indexes.newest_first(plan.source, floor, plan.top)
  plan.spent = plan.spent + #ids * (#plan.source == 1 and 0.5 or 2)
  return ids, floor
end

-- Those of the ids that are in the index, or with `is_wanted` false, that are not.
local function sift(plan, ids, floor, index, is_wanted)
  local count = ids[1] and not plan.is_inbox and indexes.count(index, floor, plan.top)
  if not ids[1] or count == 0 and not is_wanted then
    return ids
  end
  -- To read a stretch of the index costs less for each id than to look ids up, which formats each score.
  local is_dense = count and count <= 3 * #ids
  local members = is_dense and indexes.members_between(index, floor, plan.top) or indexes.members_among(index, ids)
  plan.spent = plan.spent + (is_dense and count / 2 or #ids)
  local kept, length = {}, 0
  for i = 1, #ids do
    if (members[ids[i]] or false) == is_wanted then
      length = length + 1
      kept[length] = ids[i]
    end
  end
  return kept
end

function selection.spend(plan, units)
  plan.spent = plan.spent + units
end

-- Calls `take` with each chunk of candidates, until the budget is spent or it returns the `before` to go on with.
-- Returns that `before`, if any candidates may be left.
function selection.sift_all(plan, take)
  local size = FIRST_CHUNK
  while plan.size > 0 and plan.top >= plan.bottom do
    if plan.is_full or plan.spent >= BUDGET then
      return plan.top + 1
    end
    local ids, floor = next_chunk(plan, math.ceil(size / #plan.source))
    for _, index in ipairs(plan.excluded) do
      ids = sift(plan, ids, floor, index, false)
    end
    for _, index in ipairs(plan.others) do
      ids = sift(plan, ids, floor, index, true)
    end
    if plan.ended then
      plan.spent, ids = plan.spent + 1.5 * #ids, ended.among(plan.ended, ids)
    end
    local before = take(ids)
    if before then
      return before
    end
    -- Where records are read, the budget would run out early in a large chunk.
    plan.top, size = floor - 1, math.min((plan.is_exact and 4 or 2) * size, LARGEST_CHUNK)
  end
end

-- Likewise calls `visit` with the id of each candidate, until it returns true.
function selection.scan(plan, visit)
  return selection.sift_all(plan, function(ids)
    for i, id in ipairs(ids) do
      if i > 1 and (plan.is_full or plan.spent >= BUDGET) then
        return indexes.sequence_of(plan.source, ids[i - 1])
      end
      plan.is_full = visit(id)
    end
  end)
end

local function mentions(attempt, needle)
  local fields = {
    attempt.attempt_id, attempt.subagent_name, attempts.session(attempt).id, attempt.agent_id or "",
    attempt.parent_run_id or "", attempt.run_id or "", attempt.failure_category or "", attempt.traits or "",
  }
  local folded = table.concat(fields, "\0"):lower():gsub("[\194-\244][\128-\191]*", needle.folds)
  return folded:find(needle.text, 1, true) or needle.in_json ~= needle.text and folded:find(needle.in_json, 1, true)
end

local function has_status(attempt, status)
  return status == "open" or status == attempt.execution_status
    or attempt.terminal_at and status == attempt.delivery_status
end

local function may_have_error_type(attempt, error_type)
  return attempt.terminal_at and attempt.execution_status ~= "completed"
    and (attempt.error_type or error_type) == error_type
end

local function is_within(at, from, to)
  return not (from or to) or at and (not from or at >= from) and (not to or at < to)
end

local function fits(plan, attempt)
  local args = plan.args
  return (not args.kind or attempt.kind == args.kind or args.kind == "job" and attempt.kind ~= "turn")
    and (not args.status or has_status(attempt, args.status))
    and (not args.error_type or may_have_error_type(attempt, args.error_type))
    and is_within(attempt.accepted_at, plan.from, plan.to)
    and is_within(attempt.terminal_at, plan.ended_from, plan.ended_to)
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

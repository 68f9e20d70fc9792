-- What one try of a step takes from its limits and its budgets. It need not name any amounts.
-- Its state is "waiting" in line, "called" to come and take what is set aside for it, "held", or "resting" while its
-- step only waits. Once it has `taken_at`, it has been charged to its allowances' windows, and has their `receipts`.
-- `left` is what it reserved and has not spent. It `is_lent` from when it rests until it is held again.
local allowances = require("allowances")
local attempts = require("attempts")
local budgets = require("budgets")
local call = require("call")
local docs = require("docs")
local keys = require("keys")
local limits = require("limits")
local timers = require("timers")

local reservations = {}

function reservations.load(id)
  return id and docs.load(keys.reservation .. id) or nil
end

function reservations.save(reservation, state)
  reservation.state = state or reservation.state
  docs.save(keys.reservation .. reservation.id, reservation)
end

-- `args` is as for the script `reserve`. Budgets come from the innermost out, as they are checked.
function reservations.describe(attempt, args)
  local ids, holders, amounts = {}, {}, args.amounts or {}
  for i, limit in ipairs(args.limits or {}) do
    ids[i] = limits.id(limit.name, limit.tenant)
  end
  local covered, reserves = {}, false
  for _, meter in ipairs(args.covered or {}) do
    covered[meter] = true
  end
  for meter in pairs(amounts) do
    reserves = reserves or not covered[meter]
  end
  for _, holder in ipairs(budgets.line_of(attempt)) do
    if holder.asks or reserves and holder.budget then
      table.insert(holders, 1, holder.attempt_id)
    end
  end
  return {
    id = attempt.attempt_id .. "/" .. args.name, name = args.name, attempt_id = attempt.attempt_id,
    try_id = args.try_id, allowances = ids, holders = holders, reserves = reserves, left = amounts,
    covered = args.covered and covered,
  }
end

-- What it needs of the windows of its allowances.
function reservations.demand(reservation)
  local left = reservation.left
  return reservation.taken_at and {} or { requests = 1, tokens = left.tokens or 0, cost = left.cost or 0 }
end

local function uncovered(reservation, amounts)
  local own = {}
  for meter, amount in pairs(amounts) do
    own[meter] = not (reservation.covered and reservation.covered[meter]) and amount or nil
  end
  return own
end

-- What it needs of its budgets.
function reservations.amounts(reservation)
  return uncovered(reservation, reservation.left)
end

local function count_in_budgets(reservation, field, amounts, sign)
  for _, id in ipairs(reservation.reserves and reservation.holders or {}) do
    local holder = attempts.load(id)
    if holder then
      budgets.count(holder, field, uncovered(reservation, amounts), sign)
    end
  end
end

-- Takes its places and its share of the budgets, or with -1 gives them back.
local function occupy(reservation, sign)
  for _, id in ipairs(reservation.allowances) do
    allowances.occupy(id, sign)
  end
  count_in_budgets(reservation, "reserved", reservation.left, sign)
end

local function promise(reservation, sign)
  occupy(reservation, sign)
  for _, id in ipairs(reservation.allowances) do
    allowances.promise(limits.allowance(id), reservations.demand(reservation), sign)
  end
  reservation.is_promised = sign > 0 or nil
end

function reservations.promise(reservation)
  promise(reservation, 1)
end

-- Gives back all but what it has charged. It may then take the rest again.
function reservations.let_go(reservation)
  if reservation.is_promised then
    promise(reservation, -1)
  elseif reservation.state == "held" then
    occupy(reservation, -1)
  end
  if reservation.state == "called" then
    timers.clear("called", reservation.id)
  end
  reservation.state = "resting"
end

-- An attempt's reservations are listed by the generation that took them. Those that only wait outlast their owner.
function reservations.register(reservation, attempt)
  redis.call("ZADD", keys.reservations .. attempt.attempt_id, reservation.taken_at and attempt.generation or "+inf",
    reservation.id)
  if not attempt.has_reserved then
    attempt.has_reserved = true
    attempts.save(attempt)
  end
end

function reservations.take(reservation, attempt)
  occupy(reservation, 1)
  if not reservation.taken_at then
    reservation.receipts = {}
    for i, id in ipairs(reservation.allowances) do
      reservation.receipts[i] = allowances.charge(limits.allowance(id), reservations.demand(reservation))
    end
    reservation.taken_at = call.now
  end
  reservation.is_lent = nil
  reservations.register(reservation, attempt)
  reservations.save(reservation, "held")
end

-- Spending comes out of what is left, and anything beyond that is charged anew.
function reservations.spend(reservation, usage)
  local drawn, beyond = {}, {}
  for meter, amount in pairs(usage) do
    local left = reservation.left[meter]
    drawn[meter] = left and math.min(left, amount)
    beyond[meter], reservation.left[meter] = amount - (drawn[meter] or 0), left and left - drawn[meter]
  end
  if reservation.state == "held" or reservation.is_promised then
    count_in_budgets(reservation, "reserved", drawn, -1)
  end
  for _, id in ipairs(reservation.allowances) do
    allowances.charge(limits.allowance(id), beyond)
    limits.save(limits.allowance(id))
  end
  reservation.is_settled = true
  reservations.save(reservation)
end

-- After `let_go`. One that was never settled counts as spent, since its call may have been made.
-- But a budget may have given what was lent to others, whose spending would then pass it.
function reservations.remove(reservation)
  if reservation.taken_at and reservation.is_settled then
    for i, id in ipairs(reservation.allowances) do
      allowances.refund(limits.allowance(id), reservation.left, reservation.receipts[i])
    end
  elseif reservation.taken_at and not reservation.is_lent then
    count_in_budgets(reservation, "forfeited", reservation.left, 1)
  end
  redis.call("ZREM", keys.reservations .. reservation.attempt_id, reservation.id)
  docs.delete(keys.reservation .. reservation.id)
end

return reservations

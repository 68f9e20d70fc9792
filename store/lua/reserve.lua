#!lua flags=allow-oom
-- Takes a try's share of all its limits and budgets at once, or puts it in line. A waiter calls again when it is called
-- up, and so does a step that has rested.
-- Args: fence, name (the same for each try of a step), try_id, limits ({name, tenant, rules}, the narrowest first),
--   amounts, covered (the meters that enclosing steps have reserved from the budgets).
-- Returns nothing if it may go on, {stop} if the attempt must not, or {reason, detail} if it has to wait.
local attempts = require("attempts")
local call = require("call")
local formats = require("formats")
local leases = require("leases")
local limits = require("limits")
local lines = require("lines")
local reservations = require("reservations")

local function refuse_if_too_large(reservation)
  local allowance, meter = lines.too_small_for(reservation)
  if allowance then
    call.refuse("LimitExceeded", "the step reserves %.12g for %s, and the limit '%s' allows only %s; reserve less",
      reservation.left[meter], meter, (limits.parse(allowance.id)), allowance.rules[meter].text)
  end
end

local function is_alike(one, other)
  return table.concat(one.allowances, "\0") == table.concat(other.allowances, "\0") and one.reserves == other.reserves
    and one.left.tokens == other.left.tokens and one.left.cost == other.left.cost and one.left.turns == other.left.turns
end

-- A waiter keeps its ticket through a replay.
local function find(attempt, args)
  local wanted = reservations.describe(attempt, args)
  local earlier = reservations.load(wanted.id)
  local is_kept = earlier and (earlier.try_id == args.try_id or not earlier.taken_at and is_alike(earlier, wanted))
  refuse_if_too_large(is_kept and earlier or wanted)
  if is_kept then
    earlier.try_id = args.try_id
    reservations.save(earlier)
    return earlier
  elseif earlier then
    lines.remove(earlier)
  end
  wanted.ticket = call.sequence()
  return wanted
end

-- Returns whether the attempt has to stop. One that `holds` nothing only waits out the pause of a budget.
local function take_or_wait(reservation, attempt, holds)
  local was_promised = reservation.is_promised
  lines.let_go(reservation)
  local is_ended = lines.ends_attempt(reservation)
  local line = not is_ended and lines.blocker(reservation, was_promised)
  if line then
    reservations.register(reservation, attempt)
    lines.join(reservation, line)
  elseif is_ended or not holds then
    reservations.remove(reservation)
  else
    reservations.take(reservation, attempt)
  end
  return is_ended
end

local function why(reservation)
  local line = reservation.state == "waiting" and lines.of_party(reservation) or reservation.allowances[1] or "$"
  local name = limits.parse(line)
  local is_paused = not name and (attempts.load(line:sub(2)) or {}).is_paused
  return { reason = name and "limit" or "budget", detail = name or is_paused and "question" or "reservations" }
end

return call.run(function(args)
  local attempt = leases.fence(args.fence)
  formats.require_2("keep to a limit")
  for _, limit in ipairs(args.limits or {}) do
    limits.declare(limit.name, limit.rules, false)
  end
  local reservation = find(attempt, args)
  local must_stop = reservation.state ~= "held" and reservation.state ~= "waiting"
    and take_or_wait(reservation, attempt, args.limits or args.amounts)
  lines.serve()
  if must_stop or attempt.terminal_at or attempts.cancel_mark(attempt) then
    return { stop = true }
  elseif reservation.state == "waiting" or reservation.state == "called" then
    return why(reservation)
  end
end)

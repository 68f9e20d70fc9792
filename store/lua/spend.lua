#!lua flags=allow-oom
-- Charges an attempt and its ancestors, and ends those that are now past their budget.
-- Args: fence, identity, usage (any of turns, tokens, cost and milestone_failures).
-- Returns the journal entry, whose value is the meter that is past a limit, if any.
local attempts = require("attempts")
local call = require("call")
local endings = require("endings")
local journal = require("journal")
local timer_handlers = require("timer_handlers")

local METERS = { "turns", "tokens", "cost", "milestone_failures" }
-- Costs are decimal fractions, whose sum in binary can pass a limit that it only meets.
local ROUNDING = 1e-9

-- Returns the meter that is past its limit, if any.
local function charge(attempt, usage)
  local past
  attempt.usage = attempt.usage or {}
  for _, meter in ipairs(METERS) do
    if usage[meter] then
      attempt.usage[meter] = (attempt.usage[meter] or 0) + usage[meter]
      local limit = attempt.budget and attempt.budget[meter]
      past = past or limit and attempt.usage[meter] > limit + ROUNDING and meter
    end
  end
  attempts.save(attempt)
  return past
end

local function spend(spender, usage)
  local line, over = { unpack(spender.ancestors or {}) }, nil
  line[#line + 1] = spender.attempt_id
  for _, id in ipairs(line) do
    local attempt = attempts.load(id)
    local past = attempt and charge(attempt, usage)
    if past and not attempt.terminal_at then
      endings.impose(attempt, past)
    end
    over = over or past
  end
  -- A detached spender is cancelled by no ancestor, yet shares their budget.
  if over and not spender.terminal_at and not attempts.cancel_mark(spender) then
    endings.impose(spender, over)
  end
  return over
end

return call.run(function(args)
  return journal.once(args, function(spender)
    local over = spend(spender, args.usage)
    if over then
      timer_handlers.run_due()
    end
    return over
  end)
end)

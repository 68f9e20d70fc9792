#!lua
-- Sends a signal to a live attempt. Refused while Redis is out of memory.
-- Args: value, its digest, key, checked (the question whose type the value is known to fit), and either a target (an
--   attempt or a run) and a name, or a callback ({mailbox, secret}); from inside an attempt, fence and identity.
-- Returns the journal entry; or {id, body} of a question whose type the caller has to check the value against first.
local attempts = require("attempts")
local call = require("call")
local formats = require("formats")
local journal = require("journal")
local keys = require("keys")
local leases = require("leases")
local mailboxes = require("mailboxes")
local recent_keys = require("recent_keys")
local runs = require("runs")
local settings = require("settings")

local function find(args)
  if args.callback then
    return mailboxes.find_callback(args.callback.mailbox, args.callback.secret)
  end
  local run = args.target:find("^run_") and runs.find(args.target)
  if run and not run.attempt_id then
    call.refuse("Conflict", "run %s has not been started, so it takes no signal; resume it", run.run_id)
  end
  return attempts.find(run and run.attempt_id or args.target), args.name
end

local function check_room(attempt, value)
  local mailbox = mailboxes.load(mailboxes.id_of(attempt)) or { count = 0, bytes = 0 }
  if mailbox.count >= settings.max_signals then
    call.refuse("LimitExceeded", "the attempt has %d signals that it has not received (max_signals); try again later",
      settings.max_signals)
  elseif mailbox.bytes + #value > settings.max_value_bytes then
    call.refuse("LimitExceeded", "the signals that the attempt has not received may hold %d bytes together "
      .. "(max_value_bytes); try again later", settings.max_value_bytes)
  end
end

-- Returns a question to check first, if there is one.
local function send(args)
  local attempt, name = find(args)
  local scope = args.callback and args.callback.secret or name -- each iteration's URL has keys of its own
  local sent = keys.signalled .. mailboxes.id_of(attempt)
  local key, digest = redis.sha1hex(scope .. "\0" .. args.key):sub(1, 24), args.digest:sub(1, 12)
  local earlier = recent_keys.find(sent, key)
  if earlier == digest then
    return
  elseif earlier then
    call.refuse("Conflict", "this key already sent that signal with another value; use a new key")
  elseif attempt.terminal_at then
    call.refuse("Conflict", "attempt %s has finished (%s), so it takes no signal", attempt.attempt_id,
      attempt.execution_status)
  end
  formats.require_2("receive a signal")
  local receiver = mailboxes.receiver(attempt, name)
  if receiver and receiver.body and receiver.id ~= args.checked then
    return { id = receiver.id, body = receiver.body }
  elseif not receiver then
    check_room(attempt, args.value)
  end
  mailboxes.open(attempt)
  recent_keys.add(sent, key, digest)
  mailboxes.deliver(attempt, name, args.value, call.sequence())
end

return call.run(function(args)
  local sender = args.fence and leases.fence(args.fence)
  local unchecked = not (sender and journal.get(sender, args.identity)) and send(args)
  if unchecked and sender then -- the call has not finished, so it has no stamp yet
    args.fence.stamps, args.fence.progress = nil, nil
  end
  return unchecked or journal.once(args, function() end)
end)

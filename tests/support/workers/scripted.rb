# A Sidekiq worker for the task that scripted.py describes. Sidekiq adds some seconds to each retry.
require "sidekiq"

Redis.silence_deprecations = true if defined?(Redis) && Redis.respond_to?(:silence_deprecations=)
Sidekiq.configure_server do |config|
  config.redis = {url: ENV["BROKER"]}
  config.options[:poll_interval_average] = 0.5
end

class Work
  include Sidekiq::Worker
  sidekiq_retry_in { |_, error| error.is_a?(IOError) ? 3600 : [error.message.to_i, 1].max }

  def perform(name, script)
    File.write("runs-of-#{name}", ".", mode: "a")
    seconds, ending, wait = script.split.first(File.size("runs-of-#{name}")).last.split(":")
    record(name, "took")
    sleep seconds.to_f
    record(name, ending)
    Process.kill(:KILL, Process.pid) if ending == "crash"
    raise wait if ending == "retry"
    raise IOError, "gateway timed out for #{name}" if ending == "fail"
  end

  def record(name, what)
    File.write("ledger", "#{Time.now.to_f} #{name} #{what}\n", mode: "a")
  end
end

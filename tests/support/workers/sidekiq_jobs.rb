# With `sidekiq -r`, the workers' program. Run by itself, it evaluates each line that it is sent.
require "sidekiq"
require "sidekiq/api"

Redis.silence_deprecations = true if defined?(Redis) && Redis.respond_to?(:silence_deprecations=)
Sidekiq.configure_client { |config| config.redis = {url: ENV["BROKER"]} }
Sidekiq.configure_server do |config|
  config.redis = {url: ENV["BROKER"]}
  require "sidekiq/launcher"
  if ENV["BEAT_PAUSE"]
    Sidekiq::Launcher.send(:remove_const, :BEAT_PAUSE)
    Sidekiq::Launcher.const_set(:BEAT_PAUSE, ENV["BEAT_PAUSE"].to_f)
  end
end

class Work
  include Sidekiq::Worker
  sidekiq_options queue: "mail", backtrace: true
  sidekiq_retry_in { 3600 }

  def perform(name, outcome = "ok", *)
    File.write("runs", "#{name}\n", mode: "a")
    sleep 2.5 if outcome == "slow"
    return if File.exist?("fixed")
    raise IOError, "gateway timed out for #{name}" if %w[timeout slow].include?(outcome)
    raise ArgumentError, "no such address: #{name}" if outcome == "invalid"
    sleep if outcome == "hang"
  end
end

if $PROGRAM_NAME == __FILE__
  $stdout.sync = true
  $stdin.each_line do |line|
    eval(line)
    puts "done"
  end
end

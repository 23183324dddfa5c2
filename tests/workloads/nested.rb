# frozen_string_literal: true

# nested.rb WORKLOAD [SECONDS]: Ruby workloads with known answers.

# rubocop:disable Naming/AsciiIdentifiers

require 'zlib'

BYTES = "\0" * (1 << 18)

def now
  Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID)
end

def burn(finish)
  while now < finish
    step = 0
    step += 1 while step < 20_000
  end
end

def sixty(finish)
  burn(finish)
end

def thirty(finish)
  burn(finish)
end

def tén(finish)
  Zlib::Deflate.deflate(BYTES) while now < finish
end

def middle
  start = now
  sixty(start + 0.06) # The line that tests look for.
  thirty(start + 0.09)
  tén(start + 0.1)
end

def outer(seconds)
  middle while now < seconds && !File.exist?('stop')
end

def pure
  step = 0
  step += 1 while step < 100_000
end

def foreign
  Zlib::Deflate.deflate(BYTES)
end

def nap
  sleep(1.5)
end

def hoard
  Array.new(200) { 'x' * (1 << 20) }
end

def grow
  burn(now + 0.3)
  hoard.tap { burn(now + 0.3) }
end

# Each method is freed before the next is made, and so often gets the same addresses.
def generate
  %w[a b c d e].each do |letter|
    made = Module.new
    made.module_eval("def self.made_#{letter} = burn(now + 0.3)", __FILE__, __LINE__) # def self.made_a = ...
    made.send("made_#{letter}")
    GC.start
  end
end

case ARGV[0]
when 'split' then Thread.new { Fiber.new { [ARGV[1].to_f].each { |it| outer(it) } }.resume }.join
when 'alternate' then 500.times { [pure, foreign] }
else send(ARGV[0])
end
# rubocop:enable Naming/AsciiIdentifiers

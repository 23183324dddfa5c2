<?php

// nested.php WORKLOAD [SECONDS]: PHP workloads with known answers.

declare(strict_types=1);

function now(): float
{
    $usage = getrusage();
    $micros = $usage['ru_utime.tv_usec'] + $usage['ru_stime.tv_usec'];
    return $usage['ru_utime.tv_sec'] + $usage['ru_stime.tv_sec'] + $micros / 1e6;
}

function burn(float $end): void
{
    while (now() < $end) {
        for ($step = 0; $step < 100000; $step++);
    }
}

function sixty(float $end): void
{
    burn($end);
}

function thirty(float $end): void
{
    burn($end);
}

function tén(float $end): void
{
    while (now() < $end) {
        foreign();
    }
}

function middle(): void
{
    $start = now();
    sixty($start + 0.06); // The line that tests look for.
    thirty($start + 0.09);
    tén($start + 0.1);
}

final class Worker
{
    public static function outer(float $seconds): void
    {
        for ($end = now() + $seconds; now() < $end && !file_exists('stop');) {
            middle();
        }
    }
}

function pure(): void
{
    for ($step = 0; $step < 200000; $step++);
}

function foreign(): string
{
    return md5(str_repeat('x', 1 << 19));
}

function alternate(): void
{
    for ($round = 0; $round < 500; $round++) {
        pure();
        foreign();
    }
}

function nap(): void
{
    usleep(1500000);
}

/** @return list<string> */
function hoard(): array
{
    for ($kept = []; count($kept) < 50;) {
        $kept[] = str_repeat('x', 1 << 20);
    }
    return $kept;
}

function grow(): int
{
    burn(now() + 0.3);
    $kept = hoard();
    burn(now() + 0.3);
    return count($kept);
}

match ($argv[1] ?? 'request') {
    'split' => array_map(Worker::outer(...), [(float) $argv[2]]),
    'request' => middle(),
    'alternate' => alternate(),
    'nap' => nap(),
    default => grow(),
};

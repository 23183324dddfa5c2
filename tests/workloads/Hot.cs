using System;
using System.Diagnostics;
using System.Runtime.CompilerServices;

/// <summary>Spends most of two seconds in Burn, under Middle and Outer.</summary>
internal static class Hot
{
    [MethodImpl(MethodImplOptions.NoInlining)]
    private static long Burn(long value)
    {
        for (int step = 0; step < 100_000; step++)
        {
            value = (value * 31) + (value >> 7);
        }
        return value + Stopwatch.GetTimestamp();
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    private static long Middle(long value) => Burn(value) + 1;

    [MethodImpl(MethodImplOptions.NoInlining)]
    private static long Outer()
    {
        long value = 1;
        for (var clock = Stopwatch.StartNew(); clock.Elapsed.TotalSeconds < 2;)
        {
            value = Middle(value);
        }
        return value;
    }

    private static void Main() => Console.WriteLine(Outer());
}

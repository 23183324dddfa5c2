import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.function.LongUnaryOperator;
import java.util.zip.Deflater;

/** {@code Nested WORKLOAD [ARGUMENT]}: Java workloads with known answers. */
final class Nested {
    private static final ThreadMXBean THREADS = ManagementFactory.getThreadMXBean();
    private static final long MILLISECOND = 1_000_000;
    private static final byte[] DATA = new byte[1 << 16];
    private static volatile long sink;

    private Nested() {}

    static long now() {
        return THREADS.getCurrentThreadCpuTime();
    }

    static long burn(long end) {
        long value = end;
        while (now() < end) {
            for (int step = 0; step < 100_000; step++) {
                value = value * 31 + (value >> 7);
            }
        }
        return value;
    }

    static void sixty(long end) {
        sink = burn(end);
    }

    static void thirty(long end) {
        sink = burn(end);
    }

    static void tén(long end) {
        Deflater deflater = new Deflater();
        while (now() < end) {
            deflater.reset();
            deflater.setInput(DATA);
            deflater.finish();
            sink = deflater.deflate(new byte[1024]);
        }
        deflater.end();
    }

    static void middle() {
        long start = now();
        sixty(start + 30 * MILLISECOND); // The line that tests look for.
        thirty(start + 45 * MILLISECOND);
        tén(start + 50 * MILLISECOND);
    }

    static void outer(long seconds) {
        while (now() < seconds * 1000 * MILLISECOND && !Files.exists(Path.of("stop"))) {
            middle();
        }
    }

    /** Calls {@link #calledBack}. */
    static native void throughC();

    static void calledBack() {
        sink = burn(now() + MILLISECOND);
    }

    /** Nearly all of its time is in prologues and epilogues. */
    static int fibonacci(int number) {
        return number < 2 ? number : fibonacci(number - 1) + fibonacci(number - 2);
    }

    static void nap() throws InterruptedException {
        Thread.sleep(1500);
    }

    static void hoard(List<byte[]> kept) {
        for (int count = 0; count < 10; count++) {
            kept.add(new byte[32 << 20]);
        }
    }

    /** A class that is loaded again and again, under other names. */
    public static final class MadeA implements LongUnaryOperator {
        @Override
        public long applyAsLong(long value) {
            for (long end = System.nanoTime() + 40 * MILLISECOND; System.nanoTime() < end; ) {
                for (int step = 0; step < 1000; step++) {
                    value = value * 31 + (value >> 7);
                }
            }
            return value;
        }
    }

    /** Loads one renamed copy of {@link MadeA}. */
    private static final class Loader extends ClassLoader {
        LongUnaryOperator make(String name) throws IOException, ReflectiveOperationException {
            String text = Files.readString(Path.of("Nested$MadeA.class"), StandardCharsets.ISO_8859_1);
            byte[] bytes = text.replace("MadeA", name).getBytes(StandardCharsets.ISO_8859_1);
            Class<?> made = defineClass(null, bytes, 0, bytes.length);
            return (LongUnaryOperator) made.getConstructor().newInstance();
        }
    }

    static void runB() throws IOException, ReflectiveOperationException {
        sink = new Loader().make("MadeB").applyAsLong(1);
    }

    static void runC() throws IOException, ReflectiveOperationException {
        sink = new Loader().make("MadeC").applyAsLong(1);
    }

    /** Each class is unloaded before the next is loaded, and so often gets the same addresses. */
    static void generate() throws IOException, ReflectiveOperationException {
        for (int round = 0; round < 20; round++) {
            runB();
            System.gc();
            runC();
            System.gc();
        }
    }

    public static void main(String[] arguments) throws Exception {
        switch (arguments[0]) {
            case "split":
                outer(Long.parseLong(arguments[1]));
                break;
            case "native":
                System.load(arguments[1]);
                while (now() < 1500 * MILLISECOND) {
                    throughC();
                }
                break;
            case "calls":
                while (now() < 1500 * MILLISECOND) {
                    sink = fibonacci(24);
                }
                break;
            case "nap":
                nap();
                break;
            case "grow":
                hoard(new ArrayList<>());
                break;
            default:
                generate();
        }
    }
}

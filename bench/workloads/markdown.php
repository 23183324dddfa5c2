<?php

// Renders a page of the manual. With ?excimer, it appends Excimer's samples to other.folded.

declare(strict_types=1);

require '/usr/share/php/League/CommonMark/autoload.php';

$profiler = isset($_GET['excimer']) ? new ExcimerProfiler() : null;
$profiler?->setPeriod(0.001);
$profiler?->start();
echo (new League\CommonMark\GithubFlavoredMarkdownConverter())->convert(file_get_contents(__DIR__ . '/runtimes.md'));
if ($profiler !== null) {
    $profiler->stop();
    file_put_contents(__DIR__ . '/other.folded', $profiler->getLog()->formatCollapsed(), FILE_APPEND);
}

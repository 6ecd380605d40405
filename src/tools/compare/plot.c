/* SPDX-License-Identifier: BSD-3-Clause
 * Draws a comparison: a panel of time against size for each curve, a bar for
 * each ratio, and the outcomes of the safety checks. */
#include "plot.h"

#include "../util.h"

#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

enum {
    WIDTH  = 1020,
    MARGIN = 20,
    LINE   = 18,  /* The height of a line of text */
    LABELS = 310, /* Where the names of rows end */
    PANEL  = 260,
    GAP    = 70 /* Before and below a panel */
};

#define BOLD      "font-weight=\"bold\""
#define CENTRED   "text-anchor=\"middle\""
#define FLUSH_END "text-anchor=\"end\""
#define GRID      "#dddddd"
#define UNDECIDED "#bbbbbb"

/* From Okabe and Ito's palette, which the colour-blind can tell apart. */
static const char *const colours[CIS_COLUMNS] = {[CIS_SAFE]      = "#0072b2",
                                                 [CIS_STOCK]     = "#d55e00",
                                                 [CIS_KERNEL]    = "#009e73",
                                                 [CIS_UNBATCHED] = "#cc79a7",
                                                 [CIS_BARE]      = "#000000"};

/* Maps the values from `low` to `high` logarithmically onto pixels. */
typedef struct {
    double low, high, start, end;
} axis_t;

/* `top` is where the next part begins. */
typedef struct {
    FILE *out;
    double top;
} page_t;

static double place(const axis_t *axis, double value)
{
    return axis->start + ((axis->end - axis->start) * log(value / axis->low) /
                          log(axis->high / axis->low));
}

/* Widens the axis to whole powers of `base` around the value. */
static void include(axis_t *axis, double value, double base)
{
    double power = pow(base, floor(log(value) / log(base)));

    axis->low  = fmin(axis->low, power);
    axis->high = fmax(axis->high, power * base);
}

static CIS_PRINTF(5, 6) void draw_text(const page_t *page, double x, double y,
                                       const char *style, const char *format,
                                       ...)
{
    char text[512];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);

    fprintf(page->out, "<text x=\"%.1f\" y=\"%.1f\" %s>", x, y, style);
    for (const unsigned char *c = (const void *)text; *c != '\0'; ++c) {
        if (*c > '~' || strchr("<>&", *c) != NULL) {
            fprintf(page->out, "&#%d;", *c);
        } else {
            fputc((*c < ' ') ? ' ' : *c, page->out);
        }
    }
    fputs("</text>\n", page->out);
}

static void draw_line(const page_t *page, double x1, double y1, double x2,
                      double y2, const char *colour, int width)
{
    fprintf(page->out,
            "<path d=\"M%.1f %.1fL%.1f %.1f\" stroke=\"%s\" "
            "stroke-width=\"%d\"/>\n",
            x1, y1, x2, y2, colour, width);
}

/* Returns where the next entry of the legend begins. */
static double draw_key(const page_t *page, double x, const char *colour,
                       const char *meaning)
{
    draw_line(page, x, page->top - 4, x + 20, page->top - 4, colour, 8);
    draw_text(page, x + 26, page->top, "", "%s", meaning);
    return x + 50 + (7.0 * (double)strlen(meaning));
}

/* One column's medians, each with a line from its fastest to its slowest. */
static void draw_curve(const page_t *page, const cis_speed_t *row,
                       const cis_speed_t *end, int column, const axis_t *x,
                       const axis_t *y)
{
    double last_x = 0, last_y = 0;

    for (; row < end; ++row) {
        if (cis_times_valid(&row->times[column])) {
            const cis_summary_t times = cis_summarise(&row->times[column]);
            const double at           = place(x, (double)row->size);
            const double height       = place(y, times.median);

            if (last_x > 0) {
                draw_line(page, last_x, last_y, at, height, colours[column], 2);
            }
            draw_line(page, at, place(y, times.fastest), at,
                      place(y, times.slowest), colours[column], 1);
            draw_line(page, at - 3, height, at + 3, height, colours[column], 6);
            last_x = at;
            last_y = height;
        }
    }
}

static void draw_size(const page_t *page, const axis_t *x, double bottom,
                      size_t size)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB"};
    const double at                  = place(x, (double)size);
    size_t unit                      = 0;

    for (; size % 1024 == 0 && unit + 1 < CIS_COUNT(units); size /= 1024) {
        ++unit;
    }
    draw_line(page, at, bottom, at, bottom + 4, "black", 1);
    draw_text(page, at, bottom + LINE, CENTRED, "%zu %s", size, units[unit]);
}

/* The rows from `first` up to `end` have rising sizes. */
static void draw_panel(const page_t *page, double left,
                       const cis_speed_t *first, const cis_speed_t *end,
                       const axis_t *y)
{
    const axis_t x = {(double)first->size / 2, (double)end[-1].size * 2, left,
                      left + PANEL};
    const long stride = ((end - first) + 3) / 4;

    draw_text(page, left, y->end - 12, BOLD, "%s: microseconds per operation",
              first->curve);
    for (long power = lround(log10(y->low)); power <= lround(log10(y->high));
         ++power) {
        const double tick = pow(10, (double)power), at = place(y, tick);

        draw_line(page, x.start, at, x.end, at, GRID, 1);
        draw_text(page, left - 5, at + 4, FLUSH_END, "%g", tick * 1e6);
    }
    for (long i = (end - first) - 1; i >= 0; i -= stride) {
        draw_size(page, &x, y->start, first[i].size);
    }
    for (int column = 0; column < CIS_COLUMNS; ++column) {
        draw_curve(page, first, end, column, &x, y);
    }
}

/* All panels share one axis of time, and stand side by side. */
static void draw_panels(page_t *page, const cis_results_t *results)
{
    const cis_speed_t *end = results->speed + results->speed_rows;
    const double top       = page->top + (2.5 * LINE);
    axis_t y    = {.low = INFINITY, .start = top + PANEL, .end = top};
    double left = MARGIN;

    for (const cis_speed_t *row = results->speed; row < end; ++row) {
        for (int column = 0; row->curve && column < CIS_COLUMNS; ++column) {
            if (cis_times_valid(&row->times[column])) {
                include(&y, cis_summarise(&row->times[column]).fastest, 10);
                include(&y, cis_summarise(&row->times[column]).slowest, 10);
            }
        }
    }
    if (y.low > y.high) {
        return;
    }

    for (int column = 0; column < CIS_COLUMNS; ++column) {
        left =
            draw_key(page, left, colours[column], cis_columns[column].heading);
    }
    left = GAP;
    for (const cis_speed_t *row = results->speed, *next; row < end;
         row                    = next) {
        next = row + 1;
        if (row->curve != NULL) {
            while (next < end && next->curve != NULL &&
                   strcmp(next->curve, row->curve) == 0) {
                ++next;
            }
            draw_panel(page, left, row, next, &y);
            left += PANEL + GAP;
        }
    }
    page->top = y.start + GAP;
}

static void draw_bar(page_t *page, const axis_t *x, const cis_speed_t *row,
                     int column)
{
    const double y = page->top - 4, one = place(x, 1);
    const char *colour;
    cis_ratio_t ratio;

    if (cis_ratio(row, column, &ratio)) {
        colour = colours[(ratio.median > 1) ? column : CIS_STOCK];
        draw_line(page, one, y, place(x, ratio.median), y,
                  ratio.undecided ? UNDECIDED : colour, 12);
        draw_line(page, place(x, ratio.least), y, place(x, ratio.most), y,
                  "black", 1);
        if (ratio.undecided) {
            draw_text(page, x->end + 10, page->top, "", "undecided");
        } else {
            draw_text(page, x->end + 10, page->top, BOLD, "%.3g", ratio.median);
        }
    } else {
        draw_text(page, x->end + 10, page->top, "", "failed");
    }
    page->top += LINE;
}

static bool has_kernel_bar(const cis_speed_t *row)
{
    return cis_times_valid(&row->times[CIS_KERNEL]);
}

static void draw_ratios(page_t *page, const cis_results_t *results)
{
    const cis_speed_t *end = results->speed + results->speed_rows;
    axis_t x               = {0.5, 2, LABELS + MARGIN, WIDTH - 100};
    double left, height = 0;

    for (const cis_speed_t *row = results->speed; row < end; ++row) {
        cis_ratio_t ratio;

        height += has_kernel_bar(row) ? (2 * LINE) : LINE;
        for (int column = CIS_SAFE; column <= CIS_KERNEL; ++column) {
            if (column != CIS_STOCK && cis_ratio(row, column, &ratio)) {
                include(&x, ratio.least, 2);
                include(&x, ratio.most, 2);
            }
        }
    }

    draw_text(page, MARGIN, page->top, BOLD,
              "Times stock's speed. A bar is the ratio of the medians, and its "
              "line spans the extreme turns.");
    page->top += LINE;
    left = draw_key(page, MARGIN, colours[CIS_SAFE], "cuda_safe is faster");
    left = draw_key(page, left, colours[CIS_KERNEL], "its kernel is faster");
    left = draw_key(page, left, colours[CIS_STOCK], "stock is faster");
    draw_key(page, left, UNDECIDED, "the spreads overlap");
    page->top += 1.5 * LINE;

    for (long power = lround(log2(x.low)); power <= lround(log2(x.high));
         ++power) {
        const double tick = exp2((double)power), at = place(&x, tick);

        draw_text(page, at, page->top, CENTRED, "%.3g", tick);
        draw_line(page, at, page->top + 4, at, page->top + 6 + height,
                  (power == 0) ? "black" : GRID, 1);
    }
    page->top += LINE;

    for (const cis_speed_t *row = results->speed; row < end; ++row) {
        draw_text(page, LABELS, page->top, FLUSH_END, "%s", row->name);
        draw_bar(page, &x, row, CIS_SAFE);
        if (has_kernel_bar(row)) {
            draw_text(page, LABELS, page->top, FLUSH_END " fill=\"#666666\"",
                      "%s", cis_columns[CIS_KERNEL].heading);
            draw_bar(page, &x, row, CIS_KERNEL);
        }
    }
}

static void draw_safety(page_t *page, const cis_results_t *results)
{
    for (size_t i = 0; i < results->safety_rows; ++i) {
        const cis_safety_t *row = &results->safety[i];

        page->top += LINE;
        draw_text(page, LABELS, page->top, FLUSH_END, "%s", row->question);
        for (int column = 0; column < CIS_TRANSPORTS; ++column) {
            const char *outcome = row->found[column].outcome;

            draw_text(page, LABELS + MARGIN + (column * PANEL), page->top, "",
                      "%s: %s", cis_columns[column].heading,
                      outcome ? outcome : "failed");
        }
    }
}

static void draw_heading(page_t *page, const cis_results_t *results)
{
    char *machine          = cis_describe(&results->machine);
    const char *warnings[] = {
        cis_caveat(&results->machine),
        results->quick ? "A quick run is too short for steady speeds." : NULL};

    draw_text(page, MARGIN, page->top, BOLD " font-size=\"14\"", "%s", machine);
    for (size_t i = 0; i < CIS_COUNT(warnings); ++i) {
        if (warnings[i] != NULL) {
            page->top += LINE;
            draw_text(page, MARGIN, page->top, BOLD " fill=\"#b00000\"", "%s",
                      warnings[i]);
        }
    }
    page->top += 2 * LINE;
    free(machine);
}

/* The height comes first in the file, so the drawing waits in memory. */
void cis_results_plot(const cis_results_t *results, FILE *out)
{
    char *drawing;
    size_t size;
    page_t page = {open_memstream(&drawing, &size), 1.5 * LINE};

    if (page.out == NULL) {
        cis_die(CIS_EXIT_BROKEN, "out of memory");
    }
    draw_heading(&page, results);
    draw_panels(&page, results);
    draw_ratios(&page, results);
    draw_safety(&page, results);
    if (fclose(page.out) != 0) {
        cis_die(CIS_EXIT_BROKEN, "out of memory");
    }

    fprintf(out,
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" "
            "height=\"%.0f\" font-family=\"sans-serif\" font-size=\"12\">\n"
            "<rect width=\"100%%\" height=\"100%%\" fill=\"white\"/>\n"
            "%s</svg>\n",
            WIDTH, page.top + MARGIN, drawing);
    free(drawing);
}

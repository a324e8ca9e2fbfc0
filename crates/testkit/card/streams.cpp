// Streams and events. Work runs only once something waits for it, so a missing wait gives wrong values.
#include <algorithm>
#include <chrono>
#include <deque>
#include <memory>
#include <vector>

#include "driver.h"

struct Stream {
    // Unless it was made non-blocking, it keeps in order with the default stream.
    bool blocking = true;
    std::deque<std::function<void()>> queue;
    uint64_t queued = 0, done = 0, last_use = 0;
};

using Clock = std::chrono::steady_clock;

struct Event {
    Stream* stream = nullptr;
    uint64_t position = 0;
    std::shared_ptr<Clock::time_point> time;
};

static Stream default_stream;
static std::vector<Stream*> streams{&default_stream};

static void run_until(Stream* stream, uint64_t position) {
    while (stream->done < position) {
        auto work = std::move(stream->queue.front());
        stream->queue.pop_front();
        if (!sticky_error) work();
        stream->done++;
    }
}

static void push(Stream* stream, std::function<void()> work) {
    static uint64_t uses = 0;
    stream->queue.push_back(std::move(work));
    stream->queued++;
    stream->last_use = ++uses;
}

bool stream_exists(Stream* stream) { return !stream || std::ranges::count(streams, stream); }

void enqueue(Stream* stream, std::function<void()> work) {
    if (!stream) stream = &default_stream;
    for (Stream* other : streams) {
        bool ordered = (stream == &default_stream) != (other == &default_stream) && stream->blocking;
        if (ordered && other->blocking) push(stream, [other, until = other->queued] { run_until(other, until); });
    }
    push(stream, std::move(work));
}

Result synchronize(Stream* stream) {
    if (!stream) stream = &default_stream;
    run_until(stream, stream->queued);
    return sticky_error;
}

// The latest first: of all orders, that is the likeliest to break what nothing has put in order.
Result synchronize_all() {
    auto latest_first = streams;
    std::ranges::sort(latest_first, std::greater{}, &Stream::last_use);
    for (Stream* stream : latest_first) synchronize(stream);
    return sticky_error;
}

API cuStreamCreate(Stream** stream, unsigned flags) {
    IN_CONTEXT;
    streams.push_back(*stream = new Stream{.blocking = flags == 0});
    return SUCCESS;
}

// Its work still runs, and events may refer to it, so it is kept.
API cuStreamDestroy_v2(Stream*) { return SUCCESS; }

API cuStreamSynchronize(Stream* stream) {
    IN_CONTEXT;
    record("wait");
    return stream_exists(stream) ? synchronize(stream) : INVALID_HANDLE;
}

API cuCtxSynchronize() {
    IN_CONTEXT;
    record("wait");
    return synchronize_all();
}

API cuEventCreate(Event** event, unsigned) {
    IN_CONTEXT;
    *event = new Event;
    return SUCCESS;
}

API cuEventDestroy_v2(Event* event) {
    delete event;
    return SUCCESS;
}

API cuEventRecord(Event* event, Stream* stream) {
    IN_CONTEXT;
    if (!stream_exists(stream)) return INVALID_HANDLE;
    auto time = std::make_shared<Clock::time_point>();
    enqueue(stream, [time] { *time = Clock::now(); });
    if (!stream) stream = &default_stream;
    *event = {stream, stream->queued, time};
    return SUCCESS;
}

// An event knows its context, so the thread needs none.
API cuEventSynchronize(Event* event) {
    std::lock_guard lock(driver_lock);
    record("wait");
    if (event->stream) run_until(event->stream, event->position);
    return sticky_error;
}

API cuStreamWaitEvent(Stream* stream, Event* event, unsigned) {
    IN_CONTEXT;
    if (!stream_exists(stream)) return INVALID_HANDLE;
    if (event->stream) enqueue(stream, [event = *event] { run_until(event.stream, event.position); });
    return SUCCESS;
}

API cuEventElapsedTime(float* milliseconds, Event* start, Event* end) {
    std::lock_guard lock(driver_lock);
    for (Event* event : {start, end}) {
        if (!event->stream) return INVALID_HANDLE;
        if (event->stream->done < event->position) return NOT_READY;
    }
    *milliseconds = std::chrono::duration<float, std::milli>(*end->time - *start->time).count();
    return sticky_error;
}

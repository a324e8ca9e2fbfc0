// What the three stand-in libraries read from the environment, and the log that they share.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <string>

inline std::string setting(const char* name, const char* otherwise = "") {
    const char* value = getenv(name);
    return value ? value : otherwise;
}

struct Version {
    int major, minor;
};

inline Version version_setting(const char* name, const char* otherwise) {
    std::string text = setting(name, otherwise);
    return {std::stoi(text), std::stoi(text.substr(text.find('.') + 1))};
}

// CARD_FAIL is KIND:TARGET. This gives the target, or nothing if the kind is another.
inline std::string failure(const std::string& kind) {
    std::string wanted = setting("CARD_FAIL");
    return wanted.starts_with(kind + ":") ? wanted.substr(kind.size() + 1) : "";
}

// A target is part of a kernel's name, or #N for the Nth event of its kind.
inline bool fails(const std::string& kind, const std::string& name, long ordinal) {
    std::string target = failure(kind);
    return !target.empty() && (target == "#" + std::to_string(ordinal) || name.find(target) != name.npos);
}

// With CARD_IDLE, the card only keeps count of its memory, so that the largest models can run. It still does
// the little work with which an engine tries it out.
inline bool idle() { return !setting("CARD_IDLE").empty(); }
inline bool skips(size_t work) { return idle() && work > 1 << 15; }

inline void record(const std::string& event) {
    static int log = open(setting("CARD_LOG", "/dev/null").c_str(), O_WRONLY | O_APPEND | O_CREAT, 0644);
    if (write(log, (event + "\n").data(), event.size() + 1) < 0) abort();
}

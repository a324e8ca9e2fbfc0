// A stand-in for libnvrtc. It keeps each source, and compiles it for the host under the sanitizers.
#include <spawn.h>
#include <sys/wait.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <vector>

#include "settings.h"

using std::string;
namespace fs = std::filesystem;

enum Result { SUCCESS = 0, INVALID_OPTION = 5, COMPILATION = 6 };

struct Program {
    string source, log, ptx;
};

// Unoptimized, since kernels are long and their runs short, and so that each vector's access stays whole.
static const char* const COMPILE =
    "env -u LD_PRELOAD g++ -std=c++17 -O0 -g1 -w -pipe -fPIC -shared -nostdlib -fno-builtin -fno-exceptions -fno-strict-aliasing "
    "-ftrivial-auto-var-init=pattern";
static const char* const SANITIZE =
    " -fsanitize=address,alignment -fno-sanitize-address-use-after-scope "
    "--param=asan-globals=0 --param=asan-use-after-return=0 --param=asan-instrumentation-with-call-threshold=0";

static string compiler() { return string(COMPILE) + (idle() ? "" : SANITIZE); }

static string read_file(const fs::path& path) { return (std::stringstream() << std::ifstream(path).rdbuf()).str(); }

static string between(const string& text, const string& open, const string& close, size_t from = 0) {
    size_t start = text.find(open, from) + open.size();
    return text.substr(start, text.find(close, start) - start);
}

static std::vector<string> split(const string& text, char separator) {
    std::vector<string> parts;
    std::istringstream stream(text);
    for (string part; std::getline(stream, part, separator);) parts.push_back(part);
    return parts;
}

// `asm("a.b %0, [%1], 16;" : "=r"(x) : "l"(y));` becomes `ptx_a_b(__LINE__, x, y, 16);`.
static string call_for(const string& statement) {
    string instruction = between(statement, "(\"", "\"");
    std::vector<string> values;
    for (size_t at = statement.find(instruction) + instruction.size(); (at = statement.find("\"(", at)) != string::npos; at++) {
        values.push_back(between(statement, "\"(", ")", at));
    }
    size_t space = instruction.find_first_of(" ;");
    string call = "ptx_";
    for (char letter : instruction.substr(0, space)) call += isalnum(letter) ? letter : '_';
    call += "(__LINE__";
    for (string operand : split(instruction.substr(space), ',')) {
        std::erase_if(operand, [](char letter) { return strchr(" {}[];", letter); });
        if (!operand.empty()) call += ", " + (operand[0] == '%' ? values.at(std::stoi(operand.substr(1))) : operand);
    }
    return call + ");";
}

static size_t header_of(const string& source) { return source.find("__launch_bounds__("); }

static string name_of(const string& source) {
    string name = between(source, ")", "(", header_of(source));
    std::erase(name, ' ');
    return name;
}

// An idle card runs only kernels of one thread, so the others need no code.
static bool is_run(const string& source) { return !idle() || between(source, "(", ")", header_of(source)) == "1"; }

// What the driver must know to call the kernel, and to bound its buffers.
static string signature_of(const string& source) {
    string name = name_of(source), parameters, arguments;
    auto declared = split(between(source, name + "(", ")", header_of(source)), ',');
    for (size_t index = 0; index < declared.size(); index++) {
        size_t star = declared[index].find('*');
        string type = star == string::npos ? "info_st" : declared[index].substr(0, star);
        string kind = star == string::npos                                  ? "INFO"
                      : declared[index].find("dynamic_meta") != string::npos ? "SHAPES"
                      : type.ends_with("const")                             ? "INPUT"
                                                                            : "OUTPUT";
        parameters += "{card::Parameter::" + kind + ", sizeof(" + type + ")},";
        arguments += (index ? ", " : "") + string(kind == "INFO" ? "*(" : "(") + type + "*)all[" + std::to_string(index) + "]";
    }
    string entry = is_run(source) ? "[](void** all) { " + name + "(" + arguments + "); }" : "nullptr";
    return "extern \"C\" const card::Signature card_signature = {\"" + name + "\", " + entry + ", " +
           between(source, "(", ")", header_of(source)) +
           ", __builtin_offsetof(info_st, static_meta), sizeof(info_st::static_meta[0]), " +
           std::to_string(declared.size()) + ", {" + parameters + "}};\n";
}

// Every line keeps its number, so that reports point into the source as CubeCL wrote it.
static string translate(const string& source) {
    string host;
    for (string line : split(source, '\n')) {
        if (header_of(line) != string::npos && !is_run(source)) break;
        if (line.starts_with("#include")) line.clear();
        if (size_t at = line.find("extern __shared__"); at != string::npos) {
            line.replace(at, line.find(';', at) - at, "char* const " + between(line, "char ", "[", at) + " = card_shared");
        }
        for (const char* opening : {"asm(\"", "asm (\"", "asm volatile(\""}) {
            for (size_t at; (at = line.find(opening)) != string::npos;) {
                size_t length = line.find(");", at) + 2 - at;
                line.replace(at, length, call_for(line.substr(at, length)));
            }
        }
        host += line + "\n";
    }
    return host + signature_of(source);
}

static bool run(const std::vector<string>& command, const string& log) {
    std::vector<char*> arguments;
    for (const string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
    arguments.push_back(nullptr);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, 2, log.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0644);
    pid_t child;
    int status = posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    return status == 0 && waitpid(child, &status, 0) == child && status == 0;
}

// Other processes may want the same kernel, so each file appears whole, and the library last.
static bool compile(Program& program, const string& host, const string& stem) {
    string scratch = stem + "-" + std::to_string(gettid());
    std::ofstream(scratch + ".cu") << program.source;
    fs::rename(scratch + ".cu", stem + ".cu");
    std::ofstream(scratch + ".cpp") << "#line 1 \"" << stem << ".cu\"\n" << host;
    auto command = split(compiler(), ' ');
    command.insert(command.end(), {"-include", setting("CARD_SOURCES") + "/kernel.h", scratch + ".cpp", "-o", scratch + ".so"});
    bool compiled = run(command, scratch + ".log");
    if (compiled) fs::rename(scratch + ".so", stem + ".so");
    else program.log = "the emulated card's g++ cannot compile this:\n" + read_file(scratch + ".log").substr(0, 3000);
    for (const char* extension : {".cpp", ".log"}) fs::remove(scratch + extension);
    return compiled;
}

static Version version() { return version_setting("CARD_NVRTC", "12.8"); }

static std::vector<int> architectures() {
    std::vector<int> known{75, 80, 86, 87, 89, 90};
    if (version().major * 100 + version().minor >= 1208) known.insert(known.end(), {100, 120});
    return known;
}

#define API extern "C" Result

API nvrtcVersion(int* major, int* minor) {
    *major = version().major;
    *minor = version().minor;
    return SUCCESS;
}

API nvrtcGetNumSupportedArchs(int* count) {
    *count = architectures().size();
    return SUCCESS;
}

API nvrtcGetSupportedArchs(int* known) {
    for (int architecture : architectures()) *known++ = architecture;
    return SUCCESS;
}

API nvrtcCreateProgram(Program** program, const char* source, const char*, int, const char**, const char**) {
    *program = new Program{source};
    return SUCCESS;
}

API nvrtcCompileProgram(Program* program, int count, const char** options) {
    static const string toolchain =
        compiler() + read_file(setting("CARD_SOURCES") + "/kernel.h") + read_file(setting("CARD_SOURCES") + "/abi.h");
    static long compilations = 0;
    string name = name_of(program->source), host = translate(program->source), listed;
    string header = program->source.find("#include <mma.h>") == string::npos ? "cuda_bf16.h" : "crt/mma.h";
    bool has_headers = false;
    for (string option : std::vector<string>(options, options + count)) {
        if (option.starts_with("--include-path=")) has_headers |= fs::exists(option.substr(15) + "/" + header);
        else listed += option + ",";
    }
    if (!has_headers || fails("compile", name, ++compilations)) {
        program->log = has_headers ? "error: refused by CARD_FAIL" : "error: cannot open source file " + header;
        return COMPILATION;
    }
    string stem = setting("CARD_KERNELS") + "/" + std::to_string(std::hash<string>{}(toolchain + host + program->source));
    record("compile " + name + " " + listed + " " + stem + ".cu");
    program->ptx = "emulated:" + stem;
    return fs::exists(stem + ".so") || compile(*program, host, stem) ? SUCCESS : COMPILATION;
}

API nvrtcGetProgramLogSize(Program* program, size_t* size) { return *size = program->log.size() + 1, SUCCESS; }
API nvrtcGetProgramLog(Program* program, char* log) { return strcpy(log, program->log.c_str()), SUCCESS; }
API nvrtcGetPTXSize(Program* program, size_t* size) { return *size = program->ptx.size() + 1, SUCCESS; }
API nvrtcGetPTX(Program* program, char* ptx) { return strcpy(ptx, program->ptx.c_str()), SUCCESS; }

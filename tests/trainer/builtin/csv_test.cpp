#include "trainer/builtin/csv.hpp"

#include "tests/support/catch.hpp"

namespace fedring::builtin {
namespace {

CsvColumns numbered() { return {.model = {.inputs = 2, .classes = 3}, .label = "label"}; }

CsvColumns named() {
  return {.model = {.inputs = 2, .classes = 3, .class_names = {"flu", "none", "Ménière, mild"}},
          .label = "label"};
}

void require_clean_result(const std::string& bytes, const CsvColumns& columns) {
  CAPTURE(bytes);
  const Dataset dataset = parse_csv("d.csv", bytes, columns);
  CHECK(dataset.features == std::vector<float>{1.5F, -2, 0.25F, 1000});
  CHECK(dataset.labels == std::vector<std::uint32_t>{2, 0});
}

}  // namespace

TEST_CASE("a CSV file means the same however it was saved") {
  const std::string clean = "a,b,label\n1.5,-2,2\n0.25,1000,0\n";
  std::string utf16 = "\xFF\xFE";
  for (const char c : clean) utf16 += {c, '\0'};
  for (const std::string& bytes : std::vector<std::string>{
           clean,
           "\xEF\xBB\xBF" + clean,
           utf16,
           "Features, label, and notes\nlabel,,\n" + clean,
           "a,b,label\r\n1.5,-2,2\r0.25,1000,0",
           "a;b;label\n1,5;-2;2,0\n0,25;1000;0\n",
           "a\tb\tlabel\n1,5\t-2\t2\n0,25\t1000\t0\n",
           "a,b,label\n\"1,5\",-2,2\n\"0,25\",1000,0\n",
           "sep=;\na;b;label\n1.5;-2;2\n0.25;1000;0\n",
           "Ward 4; \"final\", May,,\nlabel,the diagnosis\n\n" + clean,
           "\n A , B ,  LABEL \n\n 1.5, -2 ,2.0\n , ,\n   \n+.25,1E3,0\n,,\n",
           "\"a\",\"b \"\"mm\"\"\",\"label\",\n\"1.5\",\"-2\",\"2\",\n\"0.25\",\"1000\",\"0\",\n",
           "label,a,b\n2,1.5,-2\n0,0.25,1000\n",
           ",a,b,label\n0,1.5,-2,2\n1,0.25,1000,0\n",
       }) {
    require_clean_result(bytes, numbered());
  }
}

TEST_CASE("class names are numbered by the job and not by the file") {
  require_clean_result("a,b,label\n1.5,-2,\"Ménière, mild\"\n0.25,1000,flu\n", named());
  require_clean_result("a;b;label\n1.5;-2; MÉNIÈRE, MILD\n0.25;1000;Flu \n", named());
  require_clean_result("a;b;label\n1.5;-2;Me\u0301nie\u0300re, mild\n0.25;1000;flu\n", named());
  require_clean_result("a;b;label\n1.5;-2;M\xE9ni\xE8re, mild\n0.25;1000;flu\n", named());
}

TEST_CASE("features are found by name when the job or the training data names them") {
  CsvColumns listed = numbered();
  listed.features = {"a", "b"};
  require_clean_result("label,note,B,a\n2,\"two\nlines\",-2,1.5\n0,,1000,0.25\n", listed);

  CsvColumns ordered = numbered();
  ordered.order = {"a", "b"};
  require_clean_result("b,a,label\n-2,1.5,2\n1000,0.25,0\n", ordered);
}

TEST_CASE("a CSV file that is wrong or ambiguous is refused with the place") {
  const auto [bytes, message] = GENERATE(Catch::Generators::table<std::string, std::string>({
      {"\n\n", "d.csv: it is empty"},
      {"PK\x03\x04", "d.csv: not a CSV file: it is a workbook"},
      {"1,2,0\n3,4,1\n", R"(d.csv:1: no column is named "label" (data.label); the file needs a header row)"},
      {"a;b;lable\n1;2;0\n", R"(d.csv:1: no column is named "label" (data.label); did you mean "lable"?)"},
      {"label,b,Label\n", R"(d.csv:1: 2 columns are named "label")"},
      {"id,a,b,label\n",
       "d.csv:1: model.inputs is 2, and the file has 3 columns besides the label: id, a, b; list"},
      {"a,b,label\n1,2,0\n\n3,4", "d.csv:4: the row has 2 cells, and the header has 3"},
      {"a,b,label,\n1,5,2,0,\n", "d.csv:2: the row has 4 cells"},
      {"a,b,label\n1,\"2,0\n", "d.csv:2: a quote is not closed"},
      {"a,b,label\n1,,0\n", R"(d.csv:2: column "b": the empty cell is not a number)"},
      {"a,b,label\n1,2 kg,0\n", R"(d.csv:2: column "b": "2 kg" is not a number)"},
      {"a,b,label\nNaN,2,0\n", R"(d.csv:2: column "a": "NaN" is not a finite)"},
      {"a,b,label\n1e39,2,0\n", R"(d.csv:2: column "a": "1e39" is not a finite)"},
      {"a,b,label\n\"1,234\",2,0\n",
       R"(d.csv:2: column "a": "1,234" may have a decimal mark or a thousands)"},
      {"a;b;label\n12.000;2;0\n", R"(d.csv:2: column "a": "12.000" may have a decimal mark or a thousands)"},
      {"a;b;label\n1.234;0,5;0\n", R"(d.csv:2: column "b": "0,5" has a comma, and d.csv:2: column "a")"},
      {"a,b,label\n1,2,3\n", R"(d.csv:2: column "label": "3" is not a class number from 0 to 2)"},
      {"a,b,label\n1,2,0.5\n", R"(d.csv:2: column "label": "0.5" is not a class number)"},
  }));
  CHECK_THROWS_WITH(parse_csv("d.csv", bytes, numbered()), StartsWith(message));
}

TEST_CASE("a label that the job does not list is refused") {
  CHECK_THROWS_WITH(parse_csv("d.csv", "a,b,label\n1,2,flue\n", named()),
                    R"(d.csv:2: column "label": "flue" is not in model.classes; did you mean "flu"?)");
}

}  // namespace fedring::builtin

/* Text as people and their programs save it. */
#include "tests/unit/tools/memory_table.h"

#include <sys/stat.h>

static corf_status load_text(memory_table *table, const char *name, const char *text,
                             const corf_io_options *options)
{
    write_file(name, text, strlen(text));
    return load(table, name, options);
}

static void assert_two_rows(memory_table *table, uint64_t first, uint64_t second)
{
    memory_table expected = sparse_table(2);
    table_add(&expected, first, (float[]){0.5F, -1.25F}, 2);
    table_add(&expected, second, (float[]){3, 0.1F}, 2);
    assert_same_rows(&expected, table, false);
    table_free(&expected);
    table_free(table);
}

static void assert_all_read(const char *const *texts, size_t count, uint64_t first, uint64_t second)
{
    const char *names[] = {"data", "data.txt", "data.CSV"};
    for (size_t i = 0; i < count * COUNT_OF(names); i++) {
        memory_table table = {0};
        const char *text = texts[i / COUNT_OF(names)];
        if (load_text(&table, names[i % COUNT_OF(names)], text, NULL) != CORF_OK)
            fail_msg("%s, in:\n%s", error_text(), text);
        if (table.count != 2 || table.spec.options.dim != 2 || row_of(&table, first) == NULL)
            fail_msg("misread:\n%s", text);
        assert_two_rows(&table, first, second);
    }
}

static void tables_read_alike_however_they_were_saved(void **state)
{
    (void)state;
    const char *texts[] = {
        "7,0.5,-1.25\n9,3,0.1\n",
        "7,0.5,-1.25\n9,3,0.1",
        "\xef\xbb\xbfkey,v0,v1\r\n7,0.5,-1.25\r\n9,3,0.1\r\n\x1a",
        "KEY,V0,V1\r7,0.5,-1.25\r9,3,0.1\r",
        "sep=;\nid;a;b\n7;0,5;-1,25\n9;3;0,1\n",
        "7\t0,5\t-1,25\n9\t3\t0,1\n",
        "7|0.5|-1.25\n9|3|0.1\n",
        "7 , 0.5 ,\xc2\xa0-1.25\n 9, 3, 1E-01 \n",
        "\"key\",\"v0\",\"v1\"\n\"7\",\"0,5\",\"-1,25\"\n=\"9\",\"3\",\"0,1\"\n",
        "My embeddings,,\n,,\n\nid,x,y,,\n7,0.5,-1.25,,\n,,\n9,3,0.1,,\n,,\n",
        "Embeddings of 2024\nkey,v0,v1\n7,0.5,-1.25\n9,3,0.1\n",
        "Exported,2024\nkey,v0,v1\n7,0.5,-1.25\n9,3,0.1\n",
        "# made by hand\n# key,v0,v1\n7,0.5,-1.25\n# more\n9,3,0.1\n",
        ",key,v0,v1\n,7,0.5,-1.25\n,9,3,0.1\n",
        ",user_id,0,1\n0,7,0.5,-1.25\n1,9,3,0.1\n",
        ",0,1\n7,0.5,-1.25\n9,3,0.1\n",
        ",index,userId,x,y\n0,0,7,0.5,-1.25\n1,1,9,3,0.1\n",
        ",x,y\n9,3,0.1\n7,0.5,-1.25\n",
        "id,0,1\n7,0.5,-1.25\n9,3,0.1\n",
        "v1,v0,key\n-1.25,0.5,7\n0.1,3,9\n",
        "key,note,v0,v1,remarks\n7,a,0.5,-1.25,\"two\nlines\"\n9,,3,0.1\n",
        "\"V1\",\"V2\"\n\"7\",0.5,-1.25\n\"9\",3,0.1\n",
        "key,v0,v1\n7,0.5,-1.25\n\xef\xbb\xbfkey,v0,v1\n9,3,0.1\n",
        "id,embedding\n7,\"[0.5, -1.25]\"\n9,\"[3.\n 0.1]\"\n",
        "7\t0.5,-1.25\n9\t3,0.1\n",
        "```csv\nkey,v0,v1\n7,0.5,-1.25\n9,3,0.1\n```\n",
        "7 0.5 -1.25\n9 3 0.1\n",
        "key v0 v1\n7  0.5   -1.25 \n\n9\t3 0.1\n",
    };
    assert_all_read(texts, COUNT_OF(texts), 7, 9);
}

static void a_first_row_of_two_numbers_is_not_taken_for_a_header(void **state)
{
    (void)state;
    memory_table table = {0};
    assert_int_equal(load_text(&table, "data", "2\t1\n7\t2\n9\t3\n", NULL), CORF_OK);
    assert_int_equal(table.count, 3);
    assert_non_null(row_of(&table, 2));
    table_free(&table);
    table = (memory_table){0};
    assert_int_equal(load_text(&table, "data", "2\t2\n7\t0.5\t-1.25\n9\t3\t0.1\n", NULL), CORF_OK);
    assert_two_rows(&table, 7, 9);
}

static void rows_without_keys_are_numbered_from_zero(void **state)
{
    (void)state;
    const char *texts[] = {"0.5,-1.25\n3,0.1\n", "0,1\n0.5,-1.25\n3,0.1\n",
                           "v0,v1\n0.5,-1.25\n3,0.1\n", "x;y\n0,5;-1,25\n3;0,1\n",
                           "5.0e-01 -1.25e+00\n3.0e+00 1.0e-01\n"};
    assert_all_read(texts, COUNT_OF(texts), 0, 1);
    memory_table table = {0};
    assert_ok(
        load_text(&table, "data", "a 0.5 -1.25\nb 3 0.1\n", IO_OPTIONS(.keys = CORF_KEYS_NONE)));
    assert_two_rows(&table, 0, 1);
}

static void a_words_bytes_make_its_key(void **state)
{
    (void)state;
    const struct {
        const char *text, *first, *second;
    } cases[] = {
        {"2 2\ncaf\xe9 0.5 -1.25 \r\n</s> 3 0.1 \r\n", "caf\xe9", "</s>"},
        {"1984 0.5 -1.25\nthe 3 0.1\n", "1984", "the"},
        {"# 0.5 -1.25\n\" 3 0.1\n", "#", "\""},
        {", 0.5 -1.25\n; 3 0.1\n", ",", ";"},
        {"nan 0.5 -1.25\n. . . 3 0.1\n", "nan", ". . ."},
        {"\xc2\xa0 0.5 -1.25\n\xef\xbb\xbf 3 0.1\n", "\xc2\xa0", "\xef\xbb\xbf"},
        {"2 2\nthe 0.5 -1.25\n\xef\xbb\xbfthe 3 0.1\n", "the", "\xef\xbb\xbfthe"},
        {"\"\t0.5\t-1.25\nnew york\t3\t0.1\n", "\"", "new york"},
        {"\"a, \"\"b\"\"\",0.5,-1.25\n\" c\nd\",3,0.1\n", "a, \"b\"", " c\nd"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        memory_table table = {0};
        assert_ok(load_text(&table, "data", cases[i].text, NULL));
        assert_two_rows(&table, key_of(cases[i].first), key_of(cases[i].second));
    }
}

static void a_byte_order_mark_before_an_empty_cell_is_no_word(void **state)
{
    (void)state;
    memory_table table = {0};
    const char *text = "\xef\xbb\xbf\t0\t1\nthe\t0.5\t-1.25\ncat\t3\t0.1\n";
    assert_ok(load_text(&table, "data.tsv", text, NULL));
    assert_two_rows(&table, key_of("the"), key_of("cat"));
}

static void utf16_is_read_as_utf8(void **state)
{
    (void)state;
    static const uint16_t text[] =
        u"\ufeffword\tv0\tv1\r\ncaf\u00e9\t0,5\t-1,25\r\n\U0001f600\t3\t0,1\r\n";
    memory_table table = {0};
    write_file("data.txt", text, sizeof text - sizeof *text);
    assert_ok(load(&table, "data.txt", NULL));
    assert_two_rows(&table, key_of("caf\u00e9"), key_of("\U0001f600"));
}

static void the_keys_option_settles_what_numbers_are(void **state)
{
    (void)state;
    const char *text = "007,0.5,-1.25\n9.0,3,0.1\n";
    memory_table table = {0};
    assert_int_equal(load_text(&table, "data", text, NULL), CORF_INVALID);
    assert_contains(error_text(), "line 1: most keys are numbers, but \"007\"");
    assert_ok(load(&table, "data", IO_OPTIONS(.keys = CORF_KEYS_INT)));
    assert_two_rows(&table, 7, 9);
    assert_ok(load(&table, "data", IO_OPTIONS(.keys = CORF_KEYS_TEXT)));
    assert_two_rows(&table, key_of("007"), key_of("9.0"));
    assert_ok(load(&table, "data", IO_OPTIONS(.keys = CORF_KEYS_TEXT, .key_seed = 5)));
    assert_null(row_of(&table, key_of("007")));
    table_free(&table);
}

static void a_comma_before_three_digits_needs_settling(void **state)
{
    (void)state;
    memory_table table = {0};
    assert_int_equal(load_text(&table, "data", "1;5\n2;1,250\n", NULL), CORF_INVALID);
    assert_contains(error_text(), "line 2: a comma before three digits");
    assert_ok(load(&table, "data", IO_OPTIONS(.decimal = ',')));
    assert_ok(load_text(&table, "data", "3;1,250\n4;0,5\n", NULL));
    assert_true(*row_of(&table, 2) == 1.25F && *row_of(&table, 3) == 1.25F);
    table_free(&table);
}

static void bad_or_doubtful_text_is_refused_with_its_line(void **state)
{
    (void)state;
    const char *cases[][2] = {
        {"1,0.5,2\n\n2,0.5,x\x1b\n", "data: line 3: \"x\\x1b\" is not a number"},
        {"1,oops,2\n2,0.5,1\n", "line 1: \"oops\" is not a number"},
        {"a,0.5,oops\nb,0.5,1\n", "line 1: \"oops\" is not a number"},
        {"word,v0,v1\ncat,NA,NA\ndog,0.5,1\n", "line 2: \"NA\" is not a number"},
        {"1,0.5,2\n2,,1\n", "line 2: value 1 of 2 is missing"},
        {"1,0.5,2\n2,0.5\n", "line 2: the row has 2 cells where 3"},
        {"1,0.5\n2,0.5,2\n3,0.5,2\n", "line 2: the row has 3 cells where 2"},
        {"key,v0,v1\n1,0.5,2,3\n", "line 2: the row has 4 cells where 3"},
        {"1,0.5\n,0.5\n", "line 2: the key is missing"},
        {"1,0.5\n2,NaN\n", "line 2: \"NaN\" is not a finite"},
        {"1,0.5\n2,1e39\n", "line 2: \"1e39\" is not a finite"},
        {"1;0.5\n2;1,234\n", "line 2: \"1,234\" has a decimal comma"},
        {"1,0.5\n2,0.5\nTotal,1.0\n", "line 3: most keys are numbers, but \"Total\""},
        {"key,v0\n1.23457E+18,0.5\n", "line 2: most keys are numbers"},
        {"18446744073709551616,0.5\n", "line 1: the first column has only whole numbers"},
        {"1.0 0.5\n2.0 0.5\n", "line 1: the first column has only whole numbers"},
        {"a,0.5\n\"b,0.5\nc,0.5\n", "line 2: a quote opens here"},
        {"key,count,v0,v1\n1,5,0.5,2\n", "line 1: the column \"count\""},
        {",item,x,y\n0,77,0.5,1\n", "line 1: column 2 has only integers"},
        {"Unnamed: 0,x,item\n0,0.5,77\n1,1,78\n", "line 1: column 3 has only integers"},
        {",item,vector\n0,77,\"[0.5, 1]\"\n", "line 1: column 2 has only integers"},
        {"x,item\n0.5,77\n", "if values, give --keys none"},
        {"user,item,a\n1,7,0.5\n2,8,0.7\n", "line 1: column 2 has only integers"},
        {"id,x,y\n\"1\",77,0.5,1\n", "line 1: column 2 has only integers"},
        {"user_id,item_id,a\n1,7,0.5\n", "line 1: the columns \"user_id\" and \"item_id\""},
        {"userId,a,movieID\n1,0.5,7\n", "line 1: the columns \"userId\" and \"movieID\""},
        {"key,v0,v2\n1,0.5,2\n", "line 1: the numbers of the columns skip"},
        {"3 2\na 0.5 1\nb 0.5 1\n", "line 4: the file ends after 2 of the 3 rows"},
        {"1 2\na 0.5 1\nb 0.5 1\n", "line 3: the header gives 1 rows"},
        {"1 70000\na 0.5\n", "line 1: a row has 70000 values, and the limit is 65536"},
        {"a 0.5 1\nb 0.5 1 2\n", "line 2: the row has 3 values where 2"},
        {"only words\nhere\n", "no line of the file is a row of numbers"},
        {"", "the file is empty"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        memory_table table = {0};
        if (load_text(&table, "data", cases[i][0], NULL) == CORF_OK)
            fail_msg("accepted:\n%s", cases[i][0]);
        assert_contains(error_text(), cases[i][1]);
        assert_int_equal(table.count, 0);
    }
}

static void titles_are_counted(void **state)
{
    (void)state;
    memory_table table = {0};
    assert_ok(load_text(&table, "data", "Title\n# note\nkey,v0,v1\n7,0.5,-1.25\n9,3,0.1\n", NULL));
    assert_int_equal(table.report.skipped_lines, 2);
    assert_two_rows(&table, 7, 9);
}

static void integers_are_values_once_the_keys_are_settled(void **state)
{
    (void)state;
    const char *texts[] = {"id,x,y\n7,77,0.5\n", "name,x,y\ncat,77,0.5\n", ",item,x\n0,77,0.5\n"};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        memory_table table = {0};
        assert_ok(
            load_text(&table, "data", texts[i], i < 2 ? NULL : IO_OPTIONS(.keys = CORF_KEYS_INT)));
        assert_memory_equal(table.rows, ((float[]){77, 0.5F}), 2 * sizeof(float));
        table_free(&table);
    }
}

static void a_last_line_without_an_end_is_reported(void **state)
{
    (void)state;
    const struct {
        const char *text;
        uint64_t unended;
    } cases[] = {
        {"1 2\n7 0.5 1.5", 1},          {"1984 0.5\nthe 1.5", 1},
        {"key,v0\r\n7,1.5", 1},         {"7\t1.5\x1a", 1},
        {"1 2\n7 0.5 1.5\n", 0},        {"7,1.5\r", 0},
        {"7,1.5\r\n\x1a", 0},           {"7,1.5\n  ", 0},
        {"1 1\na \x01\x01\x01\x01", 0}, /* word2vec's binary format */
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        memory_table table = {0};
        assert_ok(load_text(&table, "data", cases[i].text, NULL));
        assert_int_equal(table.report.unended_files, cases[i].unended);
        table_free(&table);
    }
}

static void repeated_keys_are_counted(void **state)
{
    (void)state;
    memory_table table = {0};
    assert_ok(load_text(&table, "data", "0,0.5\n7,1\n0,2\n7,3\n7,4\n8,5\n", NULL));
    assert_int_equal(table.report.repeated_keys, 3);
    table_free(&table);

    table = sparse_table(1);
    table_randomise(&table, 3 * (size_t)REMEMBERED_KEYS, 1);
    table_add(&table, table.keys[table.count - 1], (float[]){1}, 1);
    table_add(&table, table.keys[REMEMBERED_KEYS - 1], (float[]){1}, 1);
    assert_ok(save(&table, "data.npy", NULL));
    table_free(&table);
    assert_ok(load(&table, "data.npy", NULL));
    assert_int_equal(table.report.repeated_keys, 2);
    table_free(&table);
}

static void a_dense_table_takes_its_own_shape_only(void **state)
{
    (void)state;
    memory_table table = dense_table(2, (uint64_t[]){2, 3});
    assert_int_equal(load_text(&table, "data", "1.5,2\n3,4\n5,6\n", NULL), CORF_CONFLICT);
    assert_contains(error_text(), "the shape (3, 2), and the table \"saved\" has (2, 3)");
    assert_int_equal(load_text(&table, "data", "a,1,2,3\nb,4,5,6\n", NULL), CORF_CONFLICT);
    assert_ok(load_text(&table, "data", "1,2,3\n4,5,6\n", NULL));
    assert_memory_equal(row_of(&table, 0), ((float[]){1, 2, 3, 4, 5, 6}), 6 * sizeof(float));
    table_free(&table);
}

static void paddles_rules_give_w_and_then_x(void **state)
{
    (void)state;
    const char *cases[][2] = {
        {"sgd", "7 3 0 2.5 120 9 0.5 -1.25\n9 3 0 2.5 120 9 3 0.1\n"},
        {"adagrad", "7 3 0 2.5 120 9 0.5 8 -1.25 8\n9 3 0 2.5 120 9 3 8 0.1 8\n"},
        {"std-adagrad", "7 3 0 2.5 120 9 0.5 8 -1.25 8\n9 3 0 2.5 120 9 3 8 0.1 8\n"},
        {"Adam",
         "7 3 0 2.5 120 9 0.5 8 8 8 8 -1.25 8 8 8 8\n9 3 0 2.5 120 9 3 8 8 8 8 0.1 8 8 8 8\n"},
    };
    memory_table table = {0};
    assert_int_equal(mkdir("paddle", 0700), 0);
    assert_int_equal(load(&table, "paddle", NULL), CORF_INVALID);
    assert_contains(error_text(), "this is a folder");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        write_file("paddle/part-000-00001", cases[i][1], strlen(cases[i][1]));
        assert_ok(load(&table, "paddle", IO_OPTIONS(.paddle_rule = cases[i][0], .paddle_dim = 1)));
        assert_two_rows(&table, 7, 9);
    }
    assert_int_equal(load(&table, "paddle/part-000-00001", NULL), CORF_INVALID);
    assert_contains(error_text(), "give --paddle-rule");
    assert_int_equal(load(&table, "paddle", IO_OPTIONS(.paddle_rule = "adam", .paddle_dim = 2)),
                     CORF_INVALID);
    assert_contains(error_text(), "paddle: part-000-00001: line 1: it has 16 fields");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tables_read_alike_however_they_were_saved),
        cmocka_unit_test(rows_without_keys_are_numbered_from_zero),
        cmocka_unit_test(a_first_row_of_two_numbers_is_not_taken_for_a_header),
        cmocka_unit_test(a_words_bytes_make_its_key),
        cmocka_unit_test(a_byte_order_mark_before_an_empty_cell_is_no_word),
        cmocka_unit_test(utf16_is_read_as_utf8),
        cmocka_unit_test(the_keys_option_settles_what_numbers_are),
        cmocka_unit_test(a_comma_before_three_digits_needs_settling),
        cmocka_unit_test(bad_or_doubtful_text_is_refused_with_its_line),
        cmocka_unit_test(titles_are_counted),
        cmocka_unit_test(integers_are_values_once_the_keys_are_settled),
        cmocka_unit_test(a_last_line_without_an_end_is_reported),
        cmocka_unit_test(repeated_keys_are_counted),
        cmocka_unit_test(a_dense_table_takes_its_own_shape_only),
        cmocka_unit_test(paddles_rules_give_w_and_then_x),
    };
    return cmocka_run_group_tests(tests, enter_scratch, leave_scratch);
}
